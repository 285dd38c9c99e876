// What a person has decided on the labels. The browser keeps it, and it downloads as fixes.csv.
const CORNERS = ["x1", "y1", "x2", "y2"];

const pixels = box => box.map(value => value / 100);  // from hundredths
const newBoxOf = row => (row?.new_x1 == null ? null : CORNERS.map(corner => row[`new_${corner}`]));

class Decisions {
  constructor(review) {
    this.review = review;
    this.storageKey = `lookonce ${review.key}`;
    this.isKept = true;
    this.rows = {};  // by key: the cells of its row, by column
    this.history = new EditHistory();  // this tab's own, so that Undo never takes back what another has decided
    this.kept(() => Object.assign(this.history, JSON.parse(sessionStorage.getItem(this.storageKey))));
    this.load();
  }

  kept(useStorage) {
    try {
      if (this.isKept) useStorage();
    } catch {
      this.isKept = false;
    }
  }

  // Before each use, since another tab may have decided too.
  load() {
    this.kept(() => { this.rows = JSON.parse(localStorage.getItem(this.storageKey)) ?? {}; });
  }

  // By its image and its box, so that a decision holds when a run rewrites its report. Labels on one spot differ by class.
  keyOf(picture, { box, class: classId }) {
    const first = picture.labels.find(row => box.every((value, edge) => value === row[edge]));
    return `${picture.image} ${box}${first && first[4] !== classId ? ` ${classId}` : ""}`;
  }

  keyOfSuspect(suspect) {
    return this.keyOf(this.review.pictures[suspect.picture], suspect.label ?? suspect.found);
  }

  of(suspect) {
    return this.rows[this.keyOfSuspect(suspect)];
  }

  // `box` and `classId` are the new ones, where they differ from the label's.
  row(picture, action, label, box, classId) {
    const corners = (prefix, values) => Object.fromEntries(CORNERS.map((key, index) => [prefix + key, values?.[index]]));
    const names = this.review.exact_names;
    return {
      format: this.review.format, image: picture.image, image_hash: picture.hash, action,
      class: label && names[label.class], ...corners("", label && pixels(label.box)), new_class: names[classId], ...corners("new_", box),
    };
  }

  // No `row` takes the decision back. `suspect` is the one that was being judged.
  set(key, row, suspect, isContinued) {
    this.load();
    if (this.holds(key, row)) return;
    this.history.record({ key, before: this.rows[key], after: row, at: this.keyOfSuspect(suspect) }, isContinued);
    this.put(key, row);
  }

  // `direction` is "undo" or "redo". Returns the step. One that another tab has overruled since is passed over.
  retrace(direction) {
    const [from, to] = direction === "undo" ? ["after", "before"] : ["before", "after"];
    this.load();
    let step;
    do step = this.history[direction](); while (step && !this.holds(step.key, step[from]));
    if (step) this.put(step.key, step[to]);
    return step;
  }

  holds(key, row) {
    return JSON.stringify(this.rows[key]) === JSON.stringify(row);
  }

  put(key, row) {
    this.rows[key] = row;
    this.kept(() => {
      localStorage.setItem(this.storageKey, JSON.stringify(this.rows));
      sessionStorage.setItem(this.storageKey, JSON.stringify(this.history));
    });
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
    this.load();
    const href = URL.createObjectURL(new Blob(["\ufeff", this.csv()], { type: "text/csv" }));  // by that mark, Excel reads UTF-8
    html("a", { href, download: "fixes.csv" }).click();
  }
}
