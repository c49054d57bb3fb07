// The lists under a selected range. Each adds up what is in the ranges inside it too.

const lists = (() => {
  const cell = (text) => make("td", {}, text);

  // `row` makes the cells of an entry. Past `most` entries, a button shows the rest.
  function list(kind, title, range, headings, entries, most, row) {
    if (!entries.length) return [];
    const rows = (from, to) => entries.slice(from, to).map((it) => make(it.isHit ? "tr.hit" : "tr", {}, row(it)));
    const table = make(`table.list.${kind}`, {}, make("tr", {}, headings.map((text) => make("th", {}, text))), rows(0, most));
    return [
      make("h3", {}, title, range.children.length > 0 && make("span.quiet", {}, " with those of inner ranges")),
      table,
      entries.length > most && showAllButton(entries.length, table, () => rows(most)),
    ];
  }

  // Its full name opens below it.
  function kernelName({ name, kernel }) {
    const full = make("code", {}, run.kernels[kernel][1]);
    const click = async ({ target }) => {
      getSelection().selectAllChildren(full);
      target.textContent = await Promise.resolve(navigator.clipboard).then((it) => it.writeText(full.textContent)).then(() => "Copied", () => "Selected");
    };
    return make("details", { open: kernel === state.kernel?.kernel ? "" : null },
      make("summary", {}, make("span.name", {}, name)), full, make("button.link", { type: "button", on: { click } }, "Copy"));
  }

  function kernels(range) {
    const byKernel = new Map();
    for (const inner of subtree(range)) {
      for (const it of inner.kernels) {
        const sum = byKernel.get(it.kernel);
        byKernel.set(it.kernel, sum ? { ...it, calls: sum.calls + it.calls, time: added(sum.time, it.time) } : it);
      }
    }
    if (!run.isGpuKnown) return make("p.quiet", {}, "Its kernels are unknown, since CUPTI could not be used.");
    if (!byKernel.size) return make("p.quiet", {}, "No kernel was recorded in it.");
    const rank = (it) => 2 * (it.kernel === state.kernel?.kernel) + Boolean(it.isHit);
    const sorted = [...byKernel.values()].sort((a, b) => rank(b) - rank(a) || longestFirst(a, b));
    const row = (it) => [cell(kernelName(it)), shareCell(it.time.ns, range.time.ns), cell(timeText(it.time)), cell(grouped(it.calls))];
    return list("kernels", "Kernels", range, ["Name", "GPU %", "GPU total", "Launches"], sorted, 50, row);
  }

  function lines(range) {
    const byLines = new Map();
    for (const inner of subtree(range)) {
      for (const [both, calls, packed] of inner.lines) {
        const [sum, time] = [byLines.get(`${both}`), timeOf(packed)];
        byLines.set(`${both}`, sum ? { both, calls: sum.calls + calls, time: added(sum.time, time) } : { both, calls, time });
      }
    }
    const source = (index) => {
      const [location, name, file, text] = run.lines[index];
      return make("div", { title: file }, make("span.quiet", {}, `${location} ${name}`), text && make("code", {}, text));
    };
    const row = (it) => [
      cell(it.both.filter((index) => index !== null).map(source)),
      shareCell(it.time.ns, range.time.ns),
      [timeText(it.time), rough(grouped(it.calls), it.time.isEstimate)].map(cell),
    ];
    return list("lines", "Lines", range, ["Line", "GPU %", "GPU total", "Kernels"], [...byLines.values()].sort(longestFirst), 8, row);
  }

  function idle(range) {
    const named = (inner) => detailsOf(inner, "idle").map(([cause, line, ns]) => [causeText(cause) + (line ? `, ${line}` : ""), ns]);
    const row = ([name, [ns]]) => [cell(name), shareCell(ns, range.idle), cell(idleText(ns))];
    return list("idle", "Idle time", range, ["Cause", "Idle %", "Idle total"], sums(range, named).sort((a, b) => b[1][0] - a[1][0]), 5, row);
  }

  const longestOf = (range, kind) => sums(range, (inner) => detailsOf(inner, kind)).sort((a, b) => b[1][1] - a[1][1]);

  function copies(range) {
    const row = ([name, [count, ns, size]]) => [name, rough(duration(ns), run.hasEstimates), rough(bytes(size), run.hasEstimates), grouped(count)].map(cell);
    return list("copies", "Copies and memsets", range, ["Operation", "GPU total", "Bytes", "Count"], longestOf(range, "copies"), 5, row);
  }

  function calls(range) {
    const row = ([name, [count, ns]]) => [name, duration(ns), grouped(count)].map(cell);
    return list("calls", "CUDA calls", range, ["Function", "Host total", "Calls"], longestOf(range, "calls"), 5, row);
  }

  function counters(range) {
    const entries = subtree(range).flatMap((inner) => detailsOf(inner, "counters").map((entry) => [inner, ...entry]));
    const value = ([metric, unit, mean]) => make("div", {}, make("span.quiet", {}, `${metric} `), mean === null ? UNKNOWN : `${significant(mean)} ${unit}`);
    const row = ([inner, kernel, launches, metrics]) => [cell([make("span.name", {}, `${kernel} in ${inner.name}`), metrics.map(value)]), cell(grouped(launches))];
    return list("counters", "Counters", range, ["Kernel, with its means", "Launches"], entries, 5, row);
  }

  return (range) => [idle, lines, copies, calls, counters, kernels].map((draw) => draw(range));
})();
