// The tree of ranges. Only the first rows are elements, so that a large profile opens at once.

const table = (() => {
  const BATCH = 300, OPEN_FROM = 0.1;
  const body = byId("table").tBodies[0];
  const ratio = (range) => {
    const value = busyRatio(range);
    const text = value === null ? UNKNOWN : rough(`${value.toFixed(value < 10 ? 2 : 0)}×`, range.time.isEstimate);
    return isStarved(range) ? make("span.starved", { title: "Launch-bound" }, text) : text;
  };
  // The heading, what it means, how soon it goes in a narrow window, what it sorts by, and its text.
  const COLUMNS = [
    ["Range", "", 0, (it) => it.name],
    ["GPU %", "Of all GPU time", 0, (it) => it.time.ns],
    ["GPU total", "GPU time, children included", 1, (it) => it.time.ns, (it) => timeText(it.time)],
    ["Self total", "GPU time without children", 5, (it) => it.own.ns, (it) => timeText(it.own)],
    ["Calls", "", 3, (it) => it.calls, (it) => (it.calls ? grouped(it.calls) : UNKNOWN)],
    ["GPU / call", "The mean", 4, (it) => it.gpu?.mean, (it) => rough(duration(it.gpu?.mean), it.time.isEstimate)],
    ["GPU p99 / call", "", 5, (it) => it.gpu?.p99, (it) => rough(duration(it.gpu?.p99), it.time.isEstimate)],
    ["Idle total", "Time that a GPU waited for this range", 2, (it) => it.idle, (it) => idleText(it.idle)],
    ["Host total", "Time open on the CPU", 0, (it) => it.host?.sum, (it) => rough(duration(it.host?.sum), it.host?.isEstimate)],
    ["Busy / host", "The median call's GPU busy time over its host time. Below 0.5 it is launch-bound", 4, busyRatio, ratio],
  ].filter(([name]) => run.hasIdle || name !== "Idle total");
  // A search opens ranges of its own, and leaves the others as they were.
  const openness = () => (state.query ? "isOpenInSearch" : "isOpen");
  const collator = new Intl.Collator("en", { numeric: true });
  let [sorted, isDescending, limit, visible] = [root.time.ns ? 1 : COLUMNS.length - 2, true, BATCH, []];

  function compare(a, b) {
    const key = COLUMNS[sorted][3];
    if (sorted === 0) return collator.compare(a.name, b.name) * (isDescending ? -1 : 1);
    const [first, second] = [key(a) ?? null, key(b) ?? null];
    return (first === null) - (second === null) || (isDescending ? second - first : first - second);
  }

  function list(parent, isInside) {
    for (const range of parent.children.toSorted(compare)) {
      if (!isInside && !range.isHit && !range.hasHit && !range.leadsToSelected) continue;
      visible.push(range);
      if (range[openness()]) list(range, isInside || range.isHit);
    }
  }

  function row(range, isStop) {
    const name = make("td", { style: { "--depth": range.depth } }, make("div", {}, make("span.twist"), make("span.name", {}, range.name)));
    const attributes = {
      tabindex: isStop ? 0 : -1,
      "aria-level": range.depth + 1,
      "aria-selected": range === state.selected,
      "aria-expanded": range.children.length ? range[openness()] : null,
    };
    const cells = COLUMNS.slice(2).map((column) => make(`td.drop${column[2]}`, {}, column[4](range)));
    const isHit = range.isHit || range.kernels.some((kernel) => kernel.isHit);
    const element = make(isHit ? "tr.hit" : "tr", attributes, name, shareCell(range.time.ns, root.time.ns), cells);
    return Object.assign(element, { range });
  }

  // Revealing the selected range opens the way to it, whatever the search.
  function draw(shouldReveal = false) {
    const [hadFocus, chain] = [body.contains(document.activeElement), shouldReveal ? ancestry(state.selected) : []];
    for (const range of chain) [range.leadsToSelected, range.parent[openness()]] = [true, true];
    visible = [];
    list(root, !state.query);
    for (const range of chain) range.leadsToSelected = false;
    const place = visible.indexOf(state.selected);
    if (shouldReveal) limit = Math.max(limit, BATCH * (1 + Math.floor(place / BATCH)));
    const stop = place >= 0 && place < limit ? place : 0;
    const shown = visible.slice(0, limit);
    body.style.setProperty("--deepest", shown.reduce((most, range) => Math.max(most, range.depth), 1));
    body.replaceChildren(...shown.map((range, index) => row(range, index === stop)));
    if (!visible.length) body.append(make("tr", {}, make("td.quiet", {}, state.query ? "No range matches." : "No range was recorded.")));
    byId("more").hidden = visible.length <= limit;
    byId("more").textContent = `Show more of the ${grouped(visible.length)} rows`;
    if (hadFocus) body.rows[stop].focus();
    else if (shouldReveal && place >= 0) scrollTo(body.rows[place]);
  }

  // Unlike `scrollIntoView`, it leaves the page where it is.
  function scrollTo(element) {
    const [scroller, top] = [byId("scroller"), element.offsetTop];
    const isShown = top > scroller.scrollTop + 30 && top < scroller.scrollTop + scroller.clientHeight - 30;
    if (!isShown) scroller.scrollTop = top - scroller.clientHeight / 3;
  }

  function open(isOpen) {
    for (const range of ranges) range[openness()] = isOpen(range);
    limit = BATCH;
    draw();
  }

  function sortBy(index) {
    [isDescending, sorted] = [index === sorted ? !isDescending : index > 0, index];
    markOrder();
    draw();
  }

  function markOrder() {
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[sorted].setAttribute("aria-sort", isDescending ? "descending" : "ascending");
  }

  const headings = COLUMNS.map(([name, title, rank], index) => {
    return make(`th.drop${rank}`, { scope: "col" }, make("button", { type: "button", title, on: { click: () => sortBy(index) } }, name));
  });
  byId("table").tHead.append(make("tr", {}, headings));
  markOrder();

  body.addEventListener("click", ({ target, detail: clicks }) => {
    const range = target.closest("tr")?.range;
    if (range && (target.matches(".twist") || clicks === 2)) range[openness()] = !range[openness()];
    if (range) select(range);
  });
  body.addEventListener("keydown", (event) => {
    const { range } = event.target;
    const step = (by) => visible[Math.max(0, Math.min(visible.length - 1, visible.indexOf(range) + by))];
    const turn = (isOpen) => Object.assign(range, { [openness()]: isOpen });
    const isOpen = range[openness()] && range.children.length > 0;
    const next = {
      ArrowUp: () => step(-1),
      ArrowDown: () => step(1),
      PageUp: () => step(-15),
      PageDown: () => step(15),
      Home: () => visible[0],
      End: () => step(Math.min(limit, visible.length) - 1 - visible.indexOf(range)),
      ArrowRight: () => (isOpen ? step(1) : turn(true)),
      ArrowLeft: () => (isOpen || range.parent === root ? turn(false) : range.parent),
      Enter: () => turn(!isOpen),
      " ": () => turn(!isOpen),
    }[event.key];
    if (!next) return;
    event.preventDefault();
    select(next());
  });
  byId("expand").addEventListener("click", () => open(() => true));
  byId("collapse").addEventListener("click", () => open(() => false));
  byId("more").addEventListener("click", () => {
    limit += 5 * BATCH;
    draw();
  });

  // Opens the way to each match, or when the search is cleared to the selected range.
  function followSearch() {
    if (state.query) open((range) => range.children.some((it) => it.isHit || it.hasHit));
    else draw(true);
  }

  // At first the large ranges are open, and those that hold much time without kernels.
  for (const range of ranges) {
    const holdsHostTime = (it) => !it.time.ns && it.hostNs > OPEN_FROM * root.hostNs;
    range.isOpen = range.time.ns + range.idle > OPEN_FROM * (root.time.ns + root.idle);
    if (holdsHostTime(range)) for (let outer = range; outer !== root; outer = outer.parent) outer.isOpen = true;
  }
  return { draw, followSearch };
})();
