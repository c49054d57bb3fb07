// The run's ranges, and what is selected among them.

const run = JSON.parse(byId("run").textContent);

const timeOf = (packed) =>
  Array.isArray(packed) ? { ns: packed[0], isEstimate: true, margin: packed[1] } : { ns: packed, isEstimate: false, margin: null };
const added = (a, b) => ({ ns: a.ns === null ? b.ns : a.ns + b.ns, isEstimate: a.isEstimate || b.isEstimate });

function perCallOf(packed) {
  if (!packed) return null;
  const [count, sum, min, median, p99, max, isWide, bars, isEstimate] = packed;
  return { count, sum, mean: sum / count, min, median, p99, max, isWide, bars, isEstimate };
}

// Everything, as if it were one range.
const root = { name: "all", depth: -1, children: [], kernels: [], lines: [], launches: 0, time: { ns: null }, idle: 0, hostNs: 0 };
// Parents come before their children.
const ranges = [];
for (const packed of JSON.parse(byId("rows").textContent)) {
  const [above, name, calls, launches, time, own, busy, gpu, host, kernels, spread, lines] = packed;
  const parent = above === null ? root : ranges[above];
  // Members that are added later cost an allocation for each range, so all start here.
  const range = {
    parent, name, calls, launches, busy, spread, lines, depth: parent.depth + 1, children: [], kernels: null,
    time: timeOf(time), own: timeOf(own), gpu: perCallOf(gpu), host: perCallOf(host),
    index: ranges.length, idle: 0, hostNs: host?.[1] ?? 0, details: null,
    isOpen: false, isOpenInSearch: false, isHit: false, isInHit: false, hasHit: false,
  };
  range.kernels = kernels.map(([kernel, calls, time]) => {
    return { parent: range, kernel, name: run.kernels[kernel][0], calls, time: timeOf(time), isHit: false };
  });
  parent.children.push(range);
  ranges.push(range);
}
for (const range of root.children) {
  root.time = added(root.time, range.time);
  root.launches += range.launches;
  root.hostNs += range.hostNs;
}

// A range's own entries of one of these kinds, without their row.
const detailsOf = (range, kind) => range.details?.[kind] ?? [];
for (const kind of ["idle", "copies", "calls", "counters"]) {
  for (const [row, ...entry] of run[kind]) (((ranges[row] ?? root).details ??= {})[kind] ??= []).push(entry);
}
for (const range of [...ranges.toReversed(), root]) {
  for (const [, , ns] of detailsOf(range, "idle")) range.idle += ns;
  if (range.parent) range.parent.idle += range.idle;
}

// `kernel` is the one whose frame was chosen, in the selected range.
const state = { zoomed: root, selected: root, kernel: null, query: "" };
const isKernel = (node) => node.kernel !== undefined;
const isRange = (node) => node.children !== undefined;
const causeText = (cause) => cause.replaceAll("_", " ");
const idleText = (ns) => (run.hasIdle ? rough(duration(ns), run.hasEstimates) : UNKNOWN);
const longestFirst = (a, b) => b.time.ns - a.time.ns;

// From the outermost range down to the node itself.
function ancestry(node) {
  const nodes = [];
  for (; node !== root; node = node.parent) nodes.unshift(node);
  return nodes;
}

// As in ranges.csv, a `>` that stands alone in a name gets a backslash.
function pathOf(node) {
  return ancestry(node).map((it) => it.name.replace(/(?<=^| )\\*>(?= |$)/g, "\\$&")).join(" > ") || root.name;
}

// A node and all the ranges inside it.
function subtree(node) {
  const nodes = [node];
  for (const each of nodes) for (const child of each.children) nodes.push(child);
  return nodes;
}

// How long the GPU worked for a typical call, and how long that was open. Means would mostly show
// the first call, which loads code. They stand in where the median call has no timed kernel.
function typicalCall({ gpu, host, busy, time, calls, launches }) {
  if (!launches || !host?.median || time.ns === null) return null;
  const overlap = busy !== null && gpu?.sum ? busy / gpu.sum : 1;
  return gpu?.median ? [gpu.median * overlap, host.median] : [(overlap * time.ns) / calls, host.mean];
}

const busyRatio = (range) => typicalCall(range)?.reduce((busy, host) => busy / host) ?? null;
const isStarved = (range) => (busyRatio(range) ?? 1) < 0.5;

// Adds up entries that are each a key and some numbers.
function sumsByKey(entries) {
  const found = new Map();
  for (const [key, ...numbers] of entries) {
    const sum = found.get(key);
    found.set(key, sum ? sum.map((it, index) => it + numbers[index]) : numbers);
  }
  return [...found];
}

// Those of `range` and all inside it. `each` gives one range's entries.
const sums = (range, each) => sumsByKey(subtree(range).flatMap((inner) => each(inner)));
const ownIdleByCause = (range) => sumsByKey(detailsOf(range, "idle").map(([cause, , ns]) => [cause, ns]));
