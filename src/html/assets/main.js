// The heading, the one selection that all views share, and the first drawing.

function select(range, kernel = null) {
  const isNew = range !== state.selected || kernel !== state.kernel;
  Object.assign(state, { selected: range, kernel });
  keep({ selected: range.index });
  flame.reveal();
  table.draw(true);
  if (!isNew) return;
  detail.draw();
  charts.draw();
}

function search(query) {
  state.query = query;
  const found = markMatches(query);
  byId("matches").textContent = query && found;
  flame.reveal();
  table.followSearch();
  detail.draw();
}

// For a link to a range, from outside the tree.
function goTo(range) {
  select(range);
  byId("table").querySelector('[aria-selected="true"]').focus();
}

const isDoubtful = !run.isComplete || run.hasEstimates;
document.title = `kerntally: ${run.command}`;
byId("command").textContent = byId("command").title = run.command;
byId("heading").append(...paragraphs(run.heading));
byId("diagnosis").hidden = !run.diagnosis.length;
byId("diagnosis").append(...paragraphs(run.diagnosis));
run.findingRows.forEach((row, index) => {
  const link = row !== null && make("button.link", { type: "button", on: { click: () => goTo(ranges[row]) } }, "Show");
  if (link) byId("diagnosis").children[index + 1].append(" ", link);
});
byId("verdict").textContent = run.verdict;
byId("banner").hidden = !isDoubtful && !run.warnings.length;
byId("banner").append(...paragraphs([
  !run.isComplete && run.verdict,
  run.hasEstimates && "ESTIMATED: --budget left kernels untimed, so GPU times marked ~ are estimates. Idle times are only of what was timed.",
  ...run.warnings,
]));

state.selected = ranges[kept.selected] ?? root;
startControls(search);
charts.draw();
