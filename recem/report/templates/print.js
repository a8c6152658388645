// On paper, a wide table is cut into several, each of which repeats the first column.
const PRINTED_COLUMNS = 7;
const MOST_UNCUT_COLUMNS = 9;
const MOST_PRINTED_ROWS = 500;

function printedCell(cell) {
  const copy = cell.cloneNode(true);
  // A browser does not repeat a heading's button on later pages.
  for (const button of copy.querySelectorAll("button")) button.replaceWith(button.textContent);
  return copy;
}

function printedParts(heading, rows) {
  const part = (row, start) => {
    const cells = [row.cells[0], ...[...row.cells].slice(start, start + PRINTED_COLUMNS - 1)];
    return element("tr", {className: row.className}, ...cells.map(printedCell));
  };
  const tables = [];
  for (let start = 1; start < heading.cells.length; start += PRINTED_COLUMNS - 1) {
    const body = element("tbody", {}, ...rows.map(row => part(row, start)));
    tables.push(element("table", {}, element("thead", {}, part(heading, start)), body));
  }
  return tables;
}

for (const figure of document.querySelectorAll("figure.table")) {
  const [heading, ...rows] = figure.querySelector("table").rows;
  if (heading.cells.length > MOST_UNCUT_COLUMNS) {
    figure.classList.add("split");
    figure.prepend(element("div", {className: "printed"}, ...printedParts(heading, rows)));
  }
}

addEventListener("beforeprint", () => {
  for (const listing of listings) {
    const rows = listing.matching.slice(0, MOST_PRINTED_ROWS).map(number => listing.row(number));
    const parts = printedParts(listing.headings[0].parentElement, rows);
    const count = element("p", {}, `${listing.describe(MOST_PRINTED_ROWS)}.`);
    listing.figure.querySelector(".printed")?.remove();
    listing.figure.prepend(element("div", {className: "printed"}, count, ...parts));
  }
});

addEventListener("afterprint", () => document.querySelectorAll(".listing .printed").forEach(part => part.remove()));
