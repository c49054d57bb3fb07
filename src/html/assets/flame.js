// The flame graph: ranges from the top down, with each one's kernels below it.

const flame = (() => {
  const ROW_HEIGHT = 22, MIN_WIDTH = 3, WIDTH_FOR_TEXT = 28;
  const box = byId("flame");
  // Each row of frames, from left to right.
  let rows = [];

  const below = (node) => (isKernel(node) ? [] : (node.below ??= [...node.children, ...node.kernels].sort(longestFirst)));
  const shade = (name) => ([...name].reduce((sum, it) => (sum * 31 + it.codePointAt(0)) % 997, 0) % 25) - 12;

  function describe(node) {
    const count = node.calls ? `, ${counted(node.calls, isKernel(node) ? "launch" : "call")}` : "";
    return `${timeText(node.time)}, ${percent(node.time.ns, root.time.ns)}${count}: ${node.name}`;
  }

  // `left` and `width` are shares of the graph's width.
  function place(kind, level, left, width, text) {
    const style = { top: `${level * ROW_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%` };
    return make(kind, { style }, text);
  }

  function add(node, level, left, width, pixels) {
    const kind = level <= ancestry(state.zoomed).length - 1 ? "above" : isKernel(node) ? "kernel" : "range";
    const frame = place(`button.frame.${kind}`, level, left, width, width * pixels >= WIDTH_FOR_TEXT && node.name);
    frame.classList.toggle("hit", Boolean(node.isHit));
    frame.style.setProperty("--shade", shade(node.name));
    frame.setAttribute("aria-label", describe(node));
    frame.tabIndex = node === state.zoomed ? 0 : -1;
    Object.assign(frame, { node, level });
    (rows[level] ??= []).push(frame);
    return frame;
  }

  function draw() {
    const hadFocus = box.contains(document.activeElement);
    const [pixels, whole] = [box.clientWidth, state.zoomed.time.ns];
    byId("reset").disabled = state.zoomed === root;
    rows = [];
    if (!root.time.ns) return box.replaceChildren(make("p.quiet", {}, "No kernel was timed."));
    const frames = [root, ...ancestry(state.zoomed)].map((node, level) => add(node, level, 0, 1, pixels));
    const zoomed = frames.at(-1);
    const queue = [[state.zoomed, frames.length, 0]];
    let levels = frames.length;
    for (let [parent, level, left] of queue) {
      const narrow = [];
      for (const node of below(parent)) {
        const width = node.time.ns / whole;
        if (width * pixels < MIN_WIDTH) {
          narrow.push(node);
          continue;
        }
        frames.push(add(node, level, left, width, pixels));
        queue.push([node, level + 1, left]);
        left += width;
        levels = Math.max(levels, level + 1);
      }
      const width = narrow.reduce((sum, node) => sum + node.time.ns, 0) / whole;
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

  function zoom(node) {
    state.zoomed = node;
    draw();
    select(isKernel(node) ? node.parent : node);
  }

  box.addEventListener("click", ({ target }) => target.node && zoom(target.node));
  for (const name of ["mouseover", "focusin"]) {
    box.addEventListener(name, ({ target }) => (byId("hovered").textContent = target.node ? describe(target.node) : ""));
  }
  for (const name of ["mouseleave", "focusout"]) box.addEventListener(name, () => (byId("hovered").textContent = ""));
  box.addEventListener("keydown", (event) => {
    const { node, level } = event.target;
    if (event.key === "Escape") return zoom(root);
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
  return { draw };
})();
