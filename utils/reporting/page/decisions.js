// What a person has decided on the suspects. The browser keeps it, and it downloads as fixes.csv.
class Decisions {
  constructor(review) {
    this.review = review;
    this.storageKey = `lookonce ${review.key}`;
    this.isKept = true;
    this.rows = {};  // by suspect: the cells of its row, by column
    this.load();
  }

  load() {
    try {
      this.rows = JSON.parse(localStorage.getItem(this.storageKey)) ?? {};
    } catch {
      this.isKept = false;
    }
  }

  // By its image and its box, so that a decision holds when a run rewrites its report.
  keyOf(suspect) {
    return `${this.review.pictures[suspect.picture].image} ${(suspect.label ?? suspect.found).box}`;
  }

  of(suspect) {
    return this.rows[this.keyOf(suspect)];
  }

  // `action` null takes the decision back. `box` and `name` are the new ones, where they differ from the label's.
  set(suspect, action, box, name) {
    if (this.isKept) this.load();  // another tab may have added some
    const picture = this.review.pictures[suspect.picture];
    const corners = (prefix, values) => Object.fromEntries(["x1", "y1", "x2", "y2"].map((key, index) => [prefix + key, values?.[index]]));
    const label = suspect.label;
    this.rows[this.keyOf(suspect)] = action ? {
      format: this.review.format, image: picture.image, image_hash: picture.hash, action,
      class: label && this.review.exact_names[label.class], ...corners("", label && pixels(label.box)),
      new_class: name, ...corners("new_", box?.map(value => +value.toFixed(2))),
    } : undefined;
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(this.rows));
    } catch {
      this.isKept = false;
    }
  }

  get all() {
    return Object.values(this.rows).filter(Boolean);
  }

  csv() {
    // An apostrophe keeps a spreadsheet from taking a name for a number, a date or a formula.
    const isFragile = (text, column) => (column.endsWith("class") ? /^\P{L}|\d|^(true|false)$/iu : /^[=+\-@]/).test(text);
    const cell = (value, column) => {
      if (typeof value !== "string") return value ?? "";
      const text = isFragile(value, column) ? `'${value}` : value;
      return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    };
    const { columns } = this.review;
    return [columns, ...this.all.map(row => columns.map(column => cell(row[column], column)))].map(cells => `${cells.join(",")}\r\n`).join("");
  }

  download() {
    const href = URL.createObjectURL(new Blob(["\ufeff", this.csv()], { type: "text/csv" }));  // by that mark, Excel reads UTF-8
    html("a", { href, download: "fixes.csv" }).click();
  }
}

const pixels = hundredths => hundredths.map(value => value / 100);
