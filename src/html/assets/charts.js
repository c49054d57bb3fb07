// The charts under the table. Those of ranges follow the selected one.

const charts = (() => {
  const MAX_RANGES = 10, MAX_RANKS = 16;
  const COLOURS = ["var(--accent)", "var(--warm)", "#1f9e78", "#c45bb0", "#8b78e6", "#a89400", "#d9534f", "#7d8896"];
  const usage = new Map(run.hardware.map((it) => [ranges[it.row], it]));

  function card(id, title, legend, note, ...content) {
    const keys = legend.map((name, index) => [make(index ? "i.swatch.second" : "i.swatch"), name]);
    return make("section", { id },
      make("div.title", {}, make("h2", {}, title), make("span.legend.quiet", {}, keys)),
      make("p.quiet", {}, note), content);
  }

  // Each row is a label, its one or two values, and their text.
  function bars(rows, kind = "") {
    const most = Math.max(...rows.flatMap(([, values]) => values)) || 1;
    const bar = (value, index) => make(index ? "div.bar.second" : "div.bar", { style: { width: `${(100 * value) / most}%` } });
    const cells = rows.map(([label, values, text]) => [label, make("div", {}, values.map(bar)), make("span", {}, text)]);
    return make(`div.bars${kind}`, {}, cells);
  }

  function link(range) {
    const steps = ancestry(range).slice(state.selected.depth + 1, -1).map((it) => `${it.name} > `);
    const way = (steps.length > 2 ? [steps[0], "… > ", steps.at(-1)] : steps).join("");
    return make("button", { type: "button", title: pathOf(range), on: { click: () => goTo(range) } }, make("span.quiet", {}, way), make("span", {}, range.name));
  }

  // A range that only wraps another would repeat it.
  function largest(size) {
    const wraps = (range) => range !== state.selected && range.parent !== root && size(range) > 0.9 * size(range.parent);
    const candidates = subtree(state.selected).filter((range) => range !== root && size(range) && !wraps(range));
    return candidates.sort((a, b) => size(b) - size(a)).slice(0, MAX_RANGES);
  }

  const scope = () => (state.selected === root ? "" : ` in ${state.selected.name}`);

  function busy() {
    const rows = largest((range) => Math.max(0, ...(typicalCall(range) ?? [])) * range.calls).map((range) => {
      const times = typicalCall(range);
      const text = `${rough(duration(times[0]), range.time.isEstimate)} / ${duration(times[1])}`;
      return [link(range), times.map((ns) => ns / Math.max(...times)), isStarved(range) ? make("span.starved", {}, text) : text];
    });
    const note = [
      "The median call. A ", make("span.starved", {}, "launch-bound"),
      " range keeps the GPU busy for under half the time that it is open. Waiting for data looks the same.",
    ];
    return rows.length > 0 && card("busy", `GPU against host${scope()}`, ["GPU busy", "host"], note, bars(rows));
  }

  function idle() {
    const places = subtree(state.selected).flatMap((range) => {
      return ownIdleByCause(range).map(([cause, [ns]]) => ({ range, cause, ns }));
    });
    const rows = places.sort((a, b) => b.ns - a.ns).slice(0, MAX_RANGES).map(({ range, cause, ns }) => {
      return [range === root ? make("span", {}, "(no range)") : link(range), [ns], `${causeText(cause)} · ${idleText(ns)}`];
    });
    const note = "What the GPU was waiting for, and in which range. The warm-up is included.";
    return rows.length > 0 && card("idle", `Idle time${scope()}`, [], note, bars(rows));
  }

  function counters() {
    const chart = roofline(state.selected);
    return chart && card("roofline", `Roofline${scope()}`, [], chart.note, chart.drawing);
  }

  function energies() {
    const rows = largest((range) => usage.get(range)?.joules ?? 0).map((range) => {
      const { joules, watts, bytes: peak, isRough } = usage.get(range);
      return [link(range), [joules], `${rough(energy(joules), isRough)} · ${Math.round(watts)} W · ${bytes(peak)}`];
    });
    const note = "With mean power and peak memory, of the whole GPU. ~ marks few samples, or ones shared with other work.";
    return rows.length > 0 && card("energy", `Energy${scope()}`, [], note, bars(rows));
  }

  function ranks() {
    const sorted = run.ranks.toSorted((a, b) => b[1][0] - a[1][0]);
    const isCut = sorted.length > MAX_RANKS;
    const shown = isCut ? [...sorted.slice(0, MAX_RANKS - 4), ...sorted.slice(-4)] : run.ranks;
    const rows = shown.map(([rank, times]) => {
      return [make("span", {}, `rank ${rank}`), times, times.map((ns) => rough(duration(ns), run.hasEstimates)).join(" / ")];
    });
    const note = run.straggler + (isCut ? " These are the slowest, and the four fastest." : "");
    return sorted.length > 1 && card("ranks", "Ranks", ["compute", "communication"], note, bars(rows, ".short"));
  }

  function samples() {
    const gpus = Object.entries(run.samples.gpus);
    const missing = run.samples.omitted > 0 && `${counted(run.samples.omitted, "GPU")} left out: only eight are drawn, from their files of raw samples.`;
    if (!gpus.length && !missing) return null;
    const times = gpus.flatMap(([, points]) => points.map(([seconds]) => seconds));
    const [first, last] = [Math.min(...times), Math.max(...times)];
    const whole = (unit) => (value) => `${Math.round(value)}${unit}`;
    const metrics = [["Power", whole(" W")], ["Utilisation", whole("%")], ["Memory in use", bytes], ["SM clock", whole(" MHz")]];
    const chart = ([name, format], metric) => {
      const lines = gpus.map(([, points]) => points.map(([at, values]) => [at, values[metric]]).filter(([, it]) => it !== null));
      if (!lines.some((line) => line.length)) return null;
      const most = Math.max(...lines.flat().map(([, value]) => value));
      const polyline = (line, index) => {
        const points = [line[0] ?? [], ...line].filter((it) => it.length).map(([at, value]) => `${(at - first) / (last - first || 1)},${1 - value / (most || 1)}`);
        return make("polyline", { points: points.join(" "), style: { stroke: COLOURS[index] } });
      };
      return make("div", {},
        make("h3", {}, name, make("span.quiet", {}, ` from 0 to ${format(most)}`)),
        make("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": name }, lines.map(polyline)),
        make("div.axis", {}, [first, last].map((seconds) => make("span", {}, duration(1e9 * seconds)))));
    };
    const keys = gpus.map(([label], index) => [make("i.swatch", { style: { background: COLOURS[index] } }), label]);
    return make("section.wide", { id: "samples" },
      make("div.title", {}, make("h2", {}, "Hardware over time"), make("span.legend.quiet", {}, keys)),
      missing && make("p.quiet", {}, missing),
      make("div.curves", {}, metrics.map(chart)));
  }

  const fixed = [ranks(), samples()];
  return { draw: () => byId("charts").replaceChildren(...[idle(), busy(), counters(), energies(), ...fixed].filter(Boolean)) };
})();
