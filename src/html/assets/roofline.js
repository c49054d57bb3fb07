// Each kernel's operations a second against its operations for each byte of DRAM traffic.

function roofline(range) {
  const [WIDTH, HEIGHT, LEFT, BOTTOM] = [520, 260, 62, 32];
  const pointsIn = (outer) => subtree(outer).flatMap((inner) => {
    return detailsOf(inner, "counters").filter((it) => it[3]).map(([name, , , point]) => ({ ...point, name, inner, intensity: point.operations / point.bytes }));
  });
  const points = pointsIn(range);
  if (!points.length) return null;

  // The GPU's peaks are not stored. Each follows from the kernel of the whole run that came nearest.
  const peak = (all, rate, share) => {
    const nearest = all.filter((it) => it[share] > 0).sort((a, b) => b[share] - a[share])[0];
    return nearest && (100 * nearest[rate]) / nearest[share];
  };
  const all = pointsIn(root);
  const bandwidth = peak(all, "bytes", "dramPercent");
  const ceiling = peak(all.filter((it) => it.smPercent > Math.max(50, it.dramPercent)), "operations", "smPercent");

  // Whole powers of ten, with room around the values.
  const decades = (values) => {
    const powers = values.filter(Boolean).map(Math.log10).sort((a, b) => a - b);
    return [Math.floor(powers[0] - 0.1), Math.ceil(powers.at(-1) + 0.1)];
  };
  const [xs, ys] = [decades(points.map((it) => it.intensity)), decades([...points.map((it) => it.operations), ceiling])];
  const x = (value) => LEFT + ((Math.log10(value) - xs[0]) / (xs[1] - xs[0])) * (WIDTH - LEFT - 16);
  const y = (value) => 8 + ((ys[1] - Math.log10(value)) / (ys[1] - ys[0])) * (HEIGHT - BOTTOM - 8);
  const ticks = ([low, high]) => Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  const rate = (value) => scaled(value, thousands("op/s", "kop/s", "Mop/s", "Gop/s", "Top/s", "Pop/s"));
  const line = (kind, ...corners) => make(`polyline.${kind}`, { points: corners.map(([at, value]) => `${x(at)},${y(value)}`).join(" ") });
  const [[left, right], [low, high]] = [xs, ys].map((ends) => ends.map((power) => 10 ** power));

  const top = ceiling ?? high;
  const [start, ridge] = [Math.max(left, low / bandwidth), Math.min(right, top / bandwidth)];
  const roofs = [
    start < ridge && line("roof", [start, start * bandwidth], [ridge, ridge * bandwidth]),
    ceiling && (!bandwidth || ridge < right) && line("roof", [Math.max(left, ridge || 0), top], [right, top]),
  ];
  const dot = (it) => make("circle", { cx: x(it.intensity), cy: y(it.operations), r: 5, on: { click: () => goTo(it.inner) } },
    make("title", {}, `${it.name} in ${pathOf(it.inner)}: ${rate(it.operations)} at ${significant(it.intensity)} op/byte`));
  const peaks = [bandwidth && `about ${bytes(bandwidth)}/s of DRAM`, ceiling && `about ${rate(ceiling)} for the busiest kernel's kind of operation`].filter(Boolean);
  return {
    note: `A kernel near the slope is bound by memory, and one near the flat part by computing.${peaks.length ? ` The roof is worked out from these counters: ${peaks.join(", and ")}.` : ""}`,
    drawing: make("svg.roofline", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `A roofline of ${counted(points.length, "kernel")}` },
      ticks(ys).map((it) => [line("rule", [left, it], [right, it]), make("text", { x: LEFT - 4, y: y(it) + 4, "text-anchor": "end" }, rate(it))]),
      ticks(xs).map((it) => make("text", { x: x(it), y: HEIGHT - BOTTOM + 14, "text-anchor": "middle" }, significant(it))),
      make("text", { x: (LEFT + WIDTH) / 2, y: HEIGHT - 3, "text-anchor": "middle" }, "operations for each byte of DRAM traffic"),
      roofs, points.map(dot)),
  };
}
