// The selected range: its figures, how its calls vary, and the lists of what it did.

const detail = (() => {
  const MIN_BARS = 3;

  function figures(pairs) {
    const known = pairs.filter(([, value]) => value);
    return make("dl", {}, known.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
  }

  function histogram(title, calls, kind) {
    if (!calls?.max) return [];
    const { count, min, median, p99, max, isWide, bars, isEstimate } = calls;
    const counts = bars.split(",").map(Number);
    const [width, most] = [counts.length, Math.max(...counts)];
    const shown = (ns) => rough(duration(ns), isEstimate);
    const heading = make("h3", {}, title, make("span.quiet", {}, ` of ${counted(count, "call")}`, isWide ? ", log scale" : ""));
    if (width < MIN_BARS) return [heading, make("p", {}, [...new Set([min, max].map(shown))].join(" to "))];
    const edge = (index) => duration(isWide ? min * (max / min) ** (index / width) : min + ((max - min) * index) / width);
    const columns = counts.map((count, index) => {
      const style = { height: count ? `max(2px, ${(100 * count) / most}%)` : 0 };
      return make("div", { style, title: `${counted(count, "call")}, about ${edge(index + 0.5)}` });
    });
    const ticks = [shown(min), `median ${shown(median)}, p99 ${shown(p99)}`, shown(max)];
    return [
      heading,
      make(`div.histogram${kind}`, { role: "img", "aria-label": `From ${ticks[0]} to ${ticks[2]}` }, columns),
      make("div.axis", {}, ticks.map((text) => make("span", {}, text))),
    ];
  }

  function spread(range) {
    if (!range.spread) return [];
    const [compute, slowest, communication] = range.spread;
    const cells = (times) => times.map((ns) => make("td", {}, rough(duration(ns), run.hasEstimates)));
    return [
      make("h3", {}, "Over the ranks", compute[2] > compute[0] && make("span.quiet", {}, ` rank ${slowest} is the slowest`)),
      make("table", {},
        make("tr", {}, ["", "Min", "Median", "Max"].map((text) => make("th", {}, text))),
        make("tr", {}, make("td", {}, "Compute"), cells(compute)),
        make("tr", {}, make("td", {}, "Communication"), cells(communication))),
    ];
  }

  function draw() {
    const range = state.selected;
    const lacking = range.time.isEstimate && range !== root ? ", too few samples for an interval" : "";
    const margin = range.time.margin ? ` ± ${percent(range.time.margin, range.time.ns)}` : lacking;
    byId("detail").replaceChildren(make("div", {},
      make("h2", {}, range === root ? "The whole run" : range.name),
      range.depth > 0 && make("p.quiet.path", {}, `in ${pathOf(range.parent)}`),
      figures([
        ["GPU time", timeText(range.time) + margin],
        ["Without children", range.children.length > 0 && range.own && timeText(range.own)],
        ["Idle time", run.hasIdle && idleText(range.idle)],
        ["Host time", range.host && rough(duration(range.host.sum), range.host.isEstimate)],
        ["Calls", range.calls && grouped(range.calls)],
        ["Kernels", run.isGpuKnown ? grouped(range.launches) : UNKNOWN],
      ]),
      histogram("GPU time", range.gpu, ""),
      histogram("Host time", range.host, ".second"),
      spread(range),
      lists(range).flat()));
    byId("detail").scrollTop = 0;
  }
  return { draw };
})();
