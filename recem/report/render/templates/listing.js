// A long table, filtered and sorted from its data. Only the first rows are ever in the page.
const ROWS_AT_ONCE = 200;
const MOST_CHOICES = 12;
const BLANK = "–";

const textOf = value => value === null ? BLANK : String(value);
const plural = (noun) => noun + (noun.endsWith("s") ? "es" : "s");
const counted = (count, noun) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural(noun)}`;

// A name such as has_wing_color::grey may wrap after its marks.
const breakable = name => element("span", {}, ...textOf(name).split(/(?<=[_:])/).flatMap(part => [part, element("wbr")]));

function compareCells(first, second) {
  if (typeof first === "number" && typeof second === "number") return first - second;
  return String(first).localeCompare(String(second), "en", {numeric: true});
}

class Listing {
  constructor(figure) {
    Object.assign(this, JSON.parse(figure.querySelector("script").textContent));
    this.figure = figure;
    this.limit = ROWS_AT_ONCE;
    this.order = null;
    this.fields = [];
    this.search = this.field("input", {type: "search", ariaLabel: `Search the ${plural(this.noun)}`, placeholder: "Search"});
    this.tests = [];
    const isPhrase = cell => typeof cell === "string" && cell.includes(" ");
    this.phrases = [...new Set(this.rows.flat().filter(isPhrase))].map(phrase => phrase.toLowerCase());
    this.phrases.sort((first, second) => second.length - first.length);
    const hasNumbers = index => this.rows.some(row => typeof row[index] === "number");
    this.alignments = [...this.columns.keys()].map(index => hasNumbers(index) ? "number" : "");
    this.headings = this.columns.map((column, index) => this.heading(column, index));
    const filters = this.columns.map((column, index) => element("td", {}, ...this.filter(column, index)));
    this.count = element("span", {role: "status"});
    this.more = element("button", {type: "button", onclick: () => this.showMore()}, "Show more");
    this.body = element("tbody");
    const clear = element("button", {type: "button", onclick: () => this.clear()}, "Clear filters");
    const head = element("thead", {}, element("tr", {}, ...this.headings), element("tr", {}, ...filters));
    figure.prepend(
      element("div", {className: "controls"}, this.search, clear, this.count, this.more),
      element("div", {className: "scroll", tabIndex: 0}, element("table", {}, head, this.body)),
    );
    // The browser does not refill the fields itself, so that they never disagree with the rows after Back.
    const saved = history.state?.[figure.id];
    saved?.values.forEach((value, index) => this.fields[index] && (this.fields[index].value = value));
    this.order = saved?.order ?? null;
    this.update();
  }

  field(tag, properties, ...children) {
    const made = element(tag, {autocomplete: "off", ...properties}, ...children);
    made.addEventListener("input", () => this.changed());
    this.fields.push(made);
    return made;
  }

  heading(column, index) {
    const button = element("button", {type: "button"}, column.title);
    button.addEventListener("click", () => {
      const sign = this.order?.index === index ? -this.order.sign : 1;
      this.order = {index, sign};
      this.changed();
    });
    return element("th", {scope: "col", className: this.alignments[index]}, button, column.code && element("code", {}, column.code));
  }

  // The fields that filter one column: a choice among few values, a range of numbers, or a piece of text.
  filter(column, index) {
    const values = [...new Set(this.rows.map(row => row[index]))];
    const isNumeric = this.alignments[index] === "number";
    const made = [];
    if (values.length <= MOST_CHOICES && (column.setting || !isNumeric || values.every(Number.isInteger))) {
      const options = values.sort(compareCells).map((value, place) => new Option(textOf(value), place));
      const choice = this.field("select", {ariaLabel: column.title}, new Option("all", ""), ...options);
      this.tests.push(row => choice.value === "" || row[index] === values[choice.value]);
      made.push(choice);
    } else if (!isNumeric) {
      const part = this.field("input", {ariaLabel: column.title, placeholder: "contains"});
      this.tests.push(row => textOf(row[index]).toLowerCase().includes(part.value.toLowerCase()));
      made.push(part);
    }
    if (isNumeric && (!made.length || values.length > 3)) {
      const [low, high] = ["from", "to"].map(end => this.field("input", {
        type: "number", step: "any", className: "bound", placeholder: end, ariaLabel: `${column.title} ${end}`,
      }));
      const within = (field, sign) => row =>
        field.value === "" || (typeof row[index] === "number" && sign * (row[index] - field.value) >= 0);
      this.tests.push(within(low, 1), within(high, -1));
      made.push(element("div", {className: "bounds"}, low, high));
    }
    return made;
  }

  // A number must be a setting's whole value: "3" would otherwise find every id and score with that digit.
  finds(word, row) {
    if (Number.isNaN(Number(word))) {
      return row.some(cell => typeof cell === "string" && cell.toLowerCase().includes(word));
    }
    return row.some((cell, index) => this.columns[index].setting
      ? cell !== null && Number(cell) === Number(word)
      : !this.marks && typeof cell === "string" && cell.includes(word));
  }

  // A cell's whole text, such as "finalist 1", is sought as one. The other words are sought one by one.
  searchTests() {
    let rest = ` ${this.search.value.toLowerCase().split(/\s+/).join(" ")} `;
    const tests = [];
    for (const phrase of this.phrases) {
      if (!rest.includes(` ${phrase} `)) continue;
      rest = rest.replace(` ${phrase} `, " ");
      tests.push(row => row.some(cell => typeof cell === "string" && ` ${cell.toLowerCase()} `.includes(` ${phrase} `)));
    }
    return [...tests, ...rest.split(" ").filter(Boolean).map(word => row => this.finds(word, row))];
  }

  changed() {
    this.limit = ROWS_AT_ONCE;
    this.update();
    this.save();
  }

  save() {
    const state = {values: this.fields.map(field => field.value), order: this.order};
    history.replaceState({...history.state, [this.figure.id]: state}, "");
  }

  clear() {
    for (const field of this.fields) field.value = "";
    this.changed();
  }

  showMore() {
    this.limit *= 2;
    this.update();
  }

  update() {
    const tests = [...this.tests, ...this.searchTests()];
    const matches = row => tests.every(test => test(row));
    this.matching = [...this.rows.keys()].filter(number => matches(this.rows[number]));
    if (this.order) {
      const {index, sign} = this.order;
      const cell = number => this.rows[number][index];
      // Empty cells go last, whichever way the column runs.
      this.matching.sort((a, b) => (cell(a) === null) - (cell(b) === null) || sign * compareCells(cell(a), cell(b)));
    }
    this.headings.forEach((heading, index) => {
      heading.ariaSort = this.order?.index === index ? (this.order.sign > 0 ? "ascending" : "descending") : null;
    });
    this.body.replaceChildren(...this.matching.slice(0, this.limit).map(number => this.row(number)));
    this.count.textContent = this.describe(this.limit);
    this.more.hidden = this.matching.length <= this.limit;
  }

  describe(limit) {
    const found = this.matching.length;
    const total = counted(this.rows.length, this.noun);
    const text = found === this.rows.length ? `All ${total}` : `${found.toLocaleString("en")} of ${total}`;
    return found > limit ? `${text}; the first ${limit.toLocaleString("en")} are shown` : text;
  }

  row(number) {
    const [name, ...cells] = this.rows[number];
    const open = () => openTrial(name, this.details[number], this.panels);
    const first = this.details ? element("button", {type: "button", onclick: open}, name) : breakable(name);
    const isBest = this.marks && this.rows[number][this.marks]?.startsWith("best");
    return element(
      "tr",
      {className: isBest ? "best" : ""},
      element("th", {scope: "row"}, first),
      ...cells.map((cell, index) => element("td", {className: this.alignments[index + 1]}, textOf(cell))),
    );
  }
}

const listings = [...document.querySelectorAll(".listing")].map(figure => new Listing(figure));
// A link within the page opens a history entry of its own, which must hold the filters too.
addEventListener("hashchange", () => listings.forEach(listing => listing.save()));
