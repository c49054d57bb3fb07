// The tree of ranges. Only the first rows are elements, so that a large profile opens at once.

const table = (() => {
  const BATCH = 300, OPEN_FROM = 0.1;
  const body = byId("table").tBodies[0];
  const ratio = (range) => {
    const value = busyRatio(range);
    const text = value === null ? UNKNOWN : rough(`${value.toFixed(value < 10 ? 2 : 0)}×`, range.time.isEstimate);
    return isStarved(range) ? make("span.starved", { title: "Launch-bound" }, text) : text;
  };
  // The heading, what it means, what it sorts by, and its text.
  const COLUMNS = [
    ["Range", "", (it) => it.name],
    ["Share", "Of all GPU time", (it) => it.time.ns],
    ["Total", "GPU time, children included", (it) => it.time.ns, (it) => timeText(it.time)],
    ["Self", "GPU time without children", (it) => it.own.ns, (it) => timeText(it.own)],
    ["Calls", "", (it) => it.calls, (it) => (it.calls ? grouped(it.calls) : UNKNOWN)],
    ["Mean", "GPU time for each call", (it) => it.gpu?.mean, (it) => rough(duration(it.gpu?.mean), it.time.isEstimate)],
    ["p99", "GPU time for each call", (it) => it.gpu?.p99, (it) => rough(duration(it.gpu?.p99), it.time.isEstimate)],
    ["Host", "Time open on the CPU", (it) => it.host?.sum, (it) => duration(it.host?.sum)],
    ["Busy", "The median call's GPU busy time over its host time. Below 0.5 it is launch-bound", busyRatio, ratio],
  ];
  const collator = new Intl.Collator("en", { numeric: true });
  let [sorted, isDescending, limit, visible] = [2, true, BATCH, []];

  function compare(a, b) {
    const key = COLUMNS[sorted][2];
    if (sorted === 0) return collator.compare(a.name, b.name) * (isDescending ? -1 : 1);
    const [first, second] = [key(a) ?? null, key(b) ?? null];
    return (first === null) - (second === null) || (isDescending ? second - first : first - second);
  }

  function list(parent, isInside) {
    for (const range of parent.children.toSorted(compare)) {
      if (!isInside && !range.isHit && !range.hasHit && !range.leadsToSelected) continue;
      visible.push(range);
      if (range.isOpen) list(range, isInside || range.isHit);
    }
  }

  function row(range, isStop) {
    const indent = { "padding-left": `${4 + 14 * Math.min(range.depth, 12)}px` };
    const name = make("td", { style: indent, title: range.name }, make("span.twist"), make("span.name", {}, range.name));
    const attributes = {
      tabindex: isStop ? 0 : -1,
      "aria-level": range.depth + 1,
      "aria-selected": range === state.selected,
      "aria-expanded": range.children.length ? Boolean(range.isOpen) : null,
    };
    const cells = COLUMNS.slice(2).map((column) => make("td", {}, column[3](range)));
    const isHit = range.isHit || range.kernels.some((kernel) => kernel.isHit);
    const element = make(isHit ? "tr.hit" : "tr", attributes, name, shareCell(range.time.ns, root.time.ns), cells);
    return Object.assign(element, { range });
  }

  // Revealing the selected range opens the way to it, whatever the search.
  function draw(shouldReveal = false) {
    const [hadFocus, chain] = [body.contains(document.activeElement), shouldReveal ? ancestry(state.selected) : []];
    for (const range of chain) [range.leadsToSelected, range.parent.isOpen] = [true, true];
    visible = [];
    list(root, !state.query);
    for (const range of chain) range.leadsToSelected = false;
    const place = visible.indexOf(state.selected);
    if (shouldReveal) limit = Math.max(limit, BATCH * (1 + Math.floor(place / BATCH)));
    const stop = place >= 0 && place < limit ? place : 0;
    body.replaceChildren(...visible.slice(0, limit).map((range, index) => row(range, index === stop)));
    if (!visible.length) body.append(make("tr", {}, make("td.quiet", { colspan: COLUMNS.length }, "No range matches.")));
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
    for (const range of ranges) range.isOpen = isOpen(range);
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

  const headings = COLUMNS.map(([name, title], index) => {
    return make("th", { scope: "col" }, make("button", { type: "button", title, on: { click: () => sortBy(index) } }, name));
  });
  byId("table").tHead.append(make("tr", {}, headings));
  markOrder();

  body.addEventListener("click", ({ target, detail: clicks }) => {
    const range = target.closest("tr")?.range;
    if (range && (target.matches(".twist") || clicks === 2)) range.isOpen = !range.isOpen;
    if (range) select(range);
  });
  body.addEventListener("keydown", (event) => {
    const { range } = event.target;
    const step = (by) => visible[Math.max(0, Math.min(visible.length - 1, visible.indexOf(range) + by))];
    const turn = (isOpen) => Object.assign(range, { isOpen });
    const isOpen = range.isOpen && range.children.length > 0;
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

  // Opens the way to each match, or with no search the large ranges.
  function reset() {
    open((range) => (state.query ? range.children.some((it) => it.isHit || it.hasHit) : range.time.ns > OPEN_FROM * root.time.ns));
  }
  return { draw, reset };
})();
