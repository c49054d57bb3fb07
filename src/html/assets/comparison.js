// A comparison's outcome, and a table for each kind of row.

const comparison = JSON.parse(byId("comparison").textContent);
const BATCH = 15;

function section({ title, columns, rows, note }, query) {
  const matching = rows.filter((it) => it.name.toLowerCase().includes(query));
  const row = ({ name, cells, means }) => {
    const most = Math.max(...means) || 1;
    const bars = means.map((ns, side) => make(side ? "div.bar" : "div.bar.second", { style: { width: `${(100 * ns) / most}%` } }));
    const status = cells.at(-1).toLowerCase().replaceAll(" ", "-");
    return make(`tr.${status}`, {}, make("td", {}, make("span.name", {}, name), bars), cells.map((text, index) => make(`td.column${index}`, {}, text)));
  };
  const body = make("tbody", {}, matching.slice(0, BATCH).map(row));
  const headings = columns.map((text, index) => make(`th.column${index}`, { scope: "col" }, text || "status"));
  return make("section", {},
    make("div.title", {}, make("h2", {}, `GPU time of each ${title}`), make("span.legend.quiet", {}, make("i.swatch.second"), "old", make("i.swatch"), "new")),
    matching.length ? make("table.list.changes", {}, make("thead", {}, make("tr", {}, make("th", { scope: "col" }, "name"), headings)), body) : make("p.quiet", {}, "No row matches."),
    matching.length > BATCH && showAllButton(matching.length, body, () => matching.slice(BATCH).map(row)),
    note && make("p.quiet", {}, note));
}

document.title = "kerntally: comparison";
byId("diagnosis").append(...paragraphs([comparison.summary, ...comparison.steps]));
byId("diagnosis").classList.toggle("failed", !comparison.isGood);
byId("heading").append(...paragraphs(comparison.heading));
byId("banner").hidden = !comparison.notes.length;
byId("banner").append(...paragraphs(comparison.notes));
startControls((query) => byId("tables").replaceChildren(...comparison.tables.map((table) => section(table, query))));
