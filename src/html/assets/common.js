// What every page uses: figures, elements, the theme and the search box. The program's text only ever
// becomes text nodes.

const byId = (id) => document.getElementById(id);
const UNKNOWN = "–";

function scaled(value, units) {
  if (value === null || value === undefined) return UNKNOWN;
  const [unit, size] = units.findLast(([, size]) => value >= size * 0.9995) ?? [];
  if (!unit) return "0";
  const number = value / size;
  return `${number.toFixed(size === 1 ? 0 : (number < 99.95) + (number < 9.995))} ${unit}`;
}

const thousands = (...names) => names.map((name, power) => [name, 1000 ** power]);
const TIME_UNITS = [...thousands("ns", "µs", "ms", "s"), ["min", 60e9], ["h", 3600e9]];
const duration = (ns) => scaled(ns, TIME_UNITS);
const bytes = (count) => scaled(count, thousands("B", "kB", "MB", "GB", "TB"));
const energy = (joules) => scaled(1e6 * joules, thousands("µJ", "mJ", "J", "kJ", "MJ", "GJ"));
const grouped = new Intl.NumberFormat("en-US").format;
const significant = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 }).format;
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : /[sh]$/.test(noun) ? "es" : "s"}`;
const rough = (text, isEstimate) => (isEstimate && text !== UNKNOWN ? "~" : "") + text;
const timeText = (time) => rough(duration(time.ns), time.isEstimate);

function percent(part, whole) {
  if (part === null || !whole) return UNKNOWN;
  return part > 0 && part / whole < 0.0005 ? "<0.1%" : `${((100 * part) / whole).toFixed(1)}%`;
}

// `tag` may have classes after dots. `style` and `on` are objects; the rest are attributes.
function make(tag, { style = {}, on = {}, ...attributes } = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const isDrawing = ["svg", "polyline", "circle", "text", "title"].includes(name);
  const element = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) if (value !== null) element.setAttribute(key, value);
  for (const [key, value] of Object.entries(style)) element.style.setProperty(key, value);
  for (const [key, value] of Object.entries(on)) element.addEventListener(key, value);
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

// It adds `makeRest`'s rows to `body`, and hands the focus to the first of them, since it then goes.
function showAllButton(count, body, makeRest) {
  const click = ({ target }) => {
    const rest = makeRest();
    for (const row of rest) body.append(row);
    rest[0].tabIndex = -1;
    rest[0].focus();
    target.remove();
  };
  return make("button.more", { type: "button", on: { click } }, `Show all ${grouped(count)}`);
}

function shareCell(ns, whole) {
  return make("td.share", { style: { "--part": `${whole ? (100 * ns) / whole : 0}%` } }, percent(ns, whole));
}

const paragraphs = (lines) => lines.filter(Boolean).map((line) => make("p", {}, line));

// It stays with the page's place in the browser's history, so Back and Reload bring it back.
const kept = { ...history.state };
let keeping = null;
function keep(values) {
  Object.assign(kept, values);
  // Browsers refuse many changes in a short time.
  keeping ??= setTimeout(saveKept, 200);
}
function saveKept() {
  keeping = clearTimeout(keeping);
  history.replaceState(kept, "");
}
addEventListener("beforeunload", saveKept);

// Adds the search box and the theme's button. Calls `onSearch` with the query now, and at each change.
function startControls(onSearch) {
  const label = "Search ranges and kernels";
  const box = make("input", { id: "search", type: "search", autocomplete: "off", placeholder: `${label}  /`, "aria-label": label });
  document.querySelector("header").append(make("div.controls", {}, box, make("button", { id: "theme", type: "button" })));
  const darkness = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => kept.isDark ?? darkness.matches;
  const showTheme = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    byId("theme").textContent = isDark() ? "Light" : "Dark";
  };
  darkness.addEventListener("change", showTheme);
  byId("theme").addEventListener("click", () => {
    keep({ isDark: !isDark() });
    showTheme();
  });
  const search = () => onSearch(box.value.trim().toLowerCase());
  box.addEventListener("input", () => {
    keep({ query: box.value });
    search();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === box) return;
    event.preventDefault();
    box.focus();
  });
  box.value = kept.query ?? "";
  showTheme();
  search();
}
