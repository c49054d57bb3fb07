// The flame graph: ranges from the top down, with each one's kernels and idle times below it.

const flame = (() => {
  const ROW_HEIGHT = 22, MIN_WIDTH = 3, WIDTH_FOR_TEXT = 28;
  const box = byId("flame");
  // What a frame's width can stand for. A range on the host has nothing below it but ranges.
  const MEASURES = {
    gpu: { name: "GPU time", size: (it) => it.time?.ns ?? 0 },
    idle: { name: "GPU time and idle time", size: (it) => (it.time?.ns ?? 0) + (it.idle ?? 0) },
    host: { name: "Host time", size: (it) => it.hostNs ?? 0 },
  };
  const offered = Object.keys(MEASURES).filter((key) => (key === "idle" ? root.idle : MEASURES[key].size(root)) > 0);
  const isMostlyIdle = run.limit ? run.limit === "host" : root.idle > root.time.ns;
  let measure = MEASURES[[kept.measure, isMostlyIdle && "idle", ...offered].find((key) => offered.includes(key))];
  // Each row of frames, from left to right.
  let rows = [];

  function below(node) {
    if (!isRange(node)) return [];
    node.causes ??= ownIdleByCause(node).map(([cause, [idle]]) => ({ parent: node, name: `idle: ${causeText(cause)}`, idle }));
    const all = [...node.children, ...node.kernels, ...node.causes].filter(measure.size);
    return all.sort((a, b) => measure.size(b) - measure.size(a));
  }
  const shade = (name) => ([...name].reduce((sum, it) => (sum * 31 + it.codePointAt(0)) % 997, 0) % 25) - 12;

  function describe(node) {
    const count = node.calls ? `, ${counted(node.calls, isKernel(node) ? "launch" : "call")}` : "";
    const ns = measure.size(node);
    const time = rough(duration(ns), measure === MEASURES.host ? node.host?.isEstimate : (node.time?.isEstimate ?? run.hasEstimates));
    return `${time}, ${percent(ns, measure.size(root))}${count}: ${node.name}`;
  }

  // `left` and `width` are shares of the graph's width.
  function place(kind, level, left, width, text) {
    const style = { top: `${level * ROW_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%` };
    return make(kind, { style }, text);
  }

  function add(node, level, left, width, pixels) {
    const kind = level <= ancestry(state.zoomed).length - 1 ? "above" : isRange(node) ? "range" : isKernel(node) ? "kernel" : "idle";
    const frame = place(`button.frame.${kind}`, level, left, width, width * pixels >= WIDTH_FOR_TEXT && node.name);
    frame.classList.toggle("hit", Boolean(node.isHit));
    frame.style.setProperty("--shade", shade(node.name));
    frame.setAttribute("aria-label", describe(node));
    if (node === (state.kernel ?? state.selected) && node !== root) frame.setAttribute("aria-current", "true");
    frame.tabIndex = node === state.zoomed ? 0 : -1;
    Object.assign(frame, { node, level });
    (rows[level] ??= []).push(frame);
    return frame;
  }

  function draw() {
    const hadFocus = box.contains(document.activeElement);
    const pixels = box.clientWidth;
    byId("reset").disabled = state.zoomed === root;
    rows = [];
    if (!measure) return box.replaceChildren(make("p.quiet", {}, "Nothing was timed."));
    const frames = [root, ...ancestry(state.zoomed)].map((node, level) => add(node, level, 0, 1, pixels));
    const zoomed = frames.at(-1);
    const queue = [[state.zoomed, frames.length, 0, 1]];
    let levels = frames.length;
    for (let [parent, level, left, room] of queue) {
      const [nodes, narrow] = [below(parent), []];
      // Ranges on several threads can be open for longer in all than the one around them.
      const whole = Math.max(measure.size(parent), nodes.reduce((sum, node) => sum + measure.size(node), 0)) / room;
      for (const node of nodes) {
        const width = measure.size(node) / whole;
        if (width * pixels < MIN_WIDTH) {
          narrow.push(node);
          continue;
        }
        frames.push(add(node, level, left, width, pixels));
        queue.push([node, level + 1, left, width]);
        left += width;
        levels = Math.max(levels, level + 1);
      }
      const width = narrow.reduce((sum, node) => sum + measure.size(node), 0) / whole;
      if (width * pixels >= MIN_WIDTH) {
        const text = `${grouped(narrow.length)} too narrow to show`;
        frames.push(place("div.frame.small", level, left, width, width * pixels > 150 && text));
        frames.at(-1).title = text;
        frames.at(-1).classList.toggle("hit", narrow.some((node) => node.isHit || node.hasHit));
        levels = Math.max(levels, level + 1);
      }
    }
    box.style.height = `${levels * ROW_HEIGHT}px`;
    box.replaceChildren(...frames);
    if (hadFocus) zoomed.focus();
  }

  // Zooms no further in than the selected range needs to be readable, and leaves the zoom alone if
  // it is. A range with no time of this kind takes a measure that it has some of.
  function reveal() {
    const { selected, zoomed } = state;
    if (measure && !measure.size(selected)) choose(offered.find((key) => MEASURES[key].size(selected)));
    const way = [root, ...ancestry(selected)];
    const shows = (outer) => measure && (measure.size(selected) / measure.size(outer)) * box.clientWidth >= WIDTH_FOR_TEXT;
    const isShown = ancestry(zoomed).includes(selected) || selected === root || (way.includes(zoomed) && shows(zoomed));
    if (!isShown) state.zoomed = way.find(shows) ?? selected;
    draw();
  }

  function choose(key) {
    if (key) [measure, byId("measure").value] = [MEASURES[key], key];
  }

  function zoom(node) {
    state.zoomed = node;
    select(isRange(node) ? node : node.parent, isKernel(node) ? node : null);
  }

  byId("measure").hidden = !offered.length;
  byId("measure").append(...offered.map((key) => make("option", { value: key, selected: MEASURES[key] === measure ? "" : null }, MEASURES[key].name)));
  byId("measure").addEventListener("change", ({ target }) => {
    choose(target.value);
    keep({ measure: target.value });
    while (!measure.size(state.zoomed)) state.zoomed = state.zoomed.parent;
    draw();
  });
  box.addEventListener("click", ({ target }) => target.node && zoom(target.node));
  for (const name of ["mouseover", "focusin"]) {
    box.addEventListener(name, ({ target }) => (byId("hovered").textContent = target.node ? describe(target.node) : ""));
  }
  for (const name of ["mouseleave", "focusout"]) box.addEventListener(name, () => (byId("hovered").textContent = ""));
  box.addEventListener("keydown", (event) => {
    const { node, level } = event.target;
    if (event.key === "Escape") return zoom(root);
    if (!node) return;
    const beside = (step) => rows[level][rows[level].indexOf(event.target) + step];
    const find = {
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      ArrowUp: () => rows[level - 1]?.find((frame) => frame.node === node.parent),
      ArrowDown: () => rows[level + 1]?.find((frame) => frame.node.parent === node),
    }[event.key];
    if (!find) return;
    event.preventDefault();
    const next = find();
    if (next) [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next?.focus();
  });
  byId("reset").addEventListener("click", () => zoom(root));
  addEventListener("resize", draw);
  return { reveal };
})();
