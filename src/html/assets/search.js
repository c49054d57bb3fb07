// Marks the ranges and kernels that match a query, and says how many they are.

function markMatches(query) {
  const has = (text) => query !== "" && text.toLowerCase().includes(query);
  // The steps of a path. The first may lack its start, and the last its end or all of it.
  const steps = query.split(/\s*>\s*/).filter(Boolean);
  const endsPath = (range) => steps.toReversed().every((step, back) => {
    const name = range === root ? "" : range.name.toLowerCase();
    const [isFirst, isLast] = [back === steps.length - 1, back === 0];
    range = range.parent ?? root;
    return isFirst && isLast ? name.includes(step) : isFirst ? name.endsWith(step) : isLast ? name.startsWith(step) : name === step;
  });
  const isPath = query.includes(">") && steps.length > 0;
  const kernelHits = run.kernels.map((names) => names.some(has));
  let [count, ns] = [0, 0];
  for (const range of ranges) {
    range.isHit = has(range.name) || (isPath && endsPath(range));
    range.isInHit = range.isHit || range.parent.isInHit;
    range.hasHit = false;
    for (const kernel of range.kernels) {
      kernel.isHit = kernelHits[kernel.kernel];
      range.hasHit ||= kernel.isHit;
      if (kernel.isHit || range.isInHit) ns += kernel.time.ns;
    }
    count += range.isHit;
  }
  for (const range of ranges.toReversed()) range.parent.hasHit ||= range.isHit || range.hasHit;
  if (!root.time.ns) return `${counted(count, "range")} found`;
  const found = `${counted(count, "range")} and ${counted(kernelHits.filter(Boolean).length, "kernel")}`;
  return `${found} match, with ${percent(ns, root.time.ns)} of the GPU time`;
}
