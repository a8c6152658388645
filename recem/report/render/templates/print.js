// On paper, a wide table is cut into several, each of which repeats the first column.
const CHARACTERS_ACROSS = 104;
const LONGEST_UNBROKEN = 24;
const MOST_PRINTED_ROWS = 500;
const ROWS_IF_FOLDED = 5;

// In characters, with its padding. Text wraps between words, and only a very long word is broken.
function leastWidth(cell) {
  const pieces = cell.matches("td.number") ? [cell.textContent] : [...cell.childNodes].flatMap(
    part => part.textContent.split(/\s+/),
  );
  const longest = Math.max(0, ...pieces.map(piece => piece.length));
  cell.classList.toggle("long", longest > LONGEST_UNBROKEN);
  return Math.min(longest, cell.matches("td.number") ? Infinity : LONGEST_UNBROKEN) + 2;
}

// The numbers of the columns that each printed table has.
function columnGroups(rows) {
  const widths = [...rows[0].cells].map((_, index) => Math.max(...rows.map(row => leastWidth(row.cells[index]))));
  const groups = [[0]];
  let used = widths[0];
  for (let index = 1; index < widths.length; index++) {
    if (used + widths[index] > CHARACTERS_ACROSS) {
      groups.push([0]);
      used = widths[0];
    }
    groups.at(-1).push(index);
    used += widths[index];
  }
  return groups;
}

function printedCell(cell) {
  const copy = cell.cloneNode(true);
  // A browser does not repeat a heading's button on later pages.
  for (const button of copy.querySelectorAll("button")) button.replaceWith(button.textContent);
  return copy;
}

function printedParts(heading, rows) {
  return columnGroups([heading, ...rows]).map(group => {
    const part = row => element("tr", {className: row.className}, ...group.map(index => printedCell(row.cells[index])));
    return element("table", {}, element("thead", {}, part(heading)), element("tbody", {}, ...rows.map(part)));
  });
}

for (const figure of document.querySelectorAll("figure.table")) {
  const [heading, ...rows] = figure.querySelector("table").rows;
  const parts = printedParts(heading, rows);
  if (parts.length > 1) {
    figure.classList.add("split");
    figure.prepend(element("div", {className: "printed"}, ...parts));
  }
}

addEventListener("beforeprint", () => {
  for (const listing of listings) {
    const isWanted = unfold.checked || listing.matching.length < listing.rows.length;
    const limit = isWanted ? MOST_PRINTED_ROWS : ROWS_IF_FOLDED;
    const rows = listing.matching.slice(0, limit).map(number => listing.row(number));
    const parts = printedParts(listing.headings[0].parentElement, rows);
    const count = element("p", {}, `${listing.describe(limit)}.`);
    listing.figure.querySelector(".printed")?.remove();
    listing.figure.prepend(element("div", {className: "printed"}, count, ...parts));
  }
});

addEventListener("afterprint", () => document.querySelectorAll(".listing .printed").forEach(part => part.remove()));
