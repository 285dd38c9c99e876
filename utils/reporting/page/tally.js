// Each class's threshold, and the counts that follow from them. Every count on the page comes from here.
// A threshold is a step from 1 to 99. A box's level is the highest step at which it is still kept.
const STEPS = Array.from({ length: 99 }, (_, index) => index + 1);
const ALL = -1;
const words = data.findings?.words ?? {};  // the task's own
const KINDS = {
  hit: ["Correct", "#40c057", `a ${words.one} of the right class that ${words.fits}`],
  confused: ["Taken for another", "#9775fa", `an object that has only a ${words.one} of another class`],
  missed: [words.missed, "#fcc419", `an object with no ${words.one}, or none that fits it`],
  class: ["Wrong class", "#cc5de8", `a ${words.one} that fits an object of another class`],
  location: [words.bad_fit, "#ff922b", `a ${words.one} of the right class that is on an object, but does not fit it`],
  both: ["Class and fit", "#f06595", `a ${words.one} of the wrong class that also fits badly`],
  duplicate: ["Duplicate", "#22b8cf", `a second ${words.one} on an object that is found already`],
  background: ["On nothing", "#fa5252", `a ${words.one} where no object is labelled`],
};

class Tally {
  constructor(findings) {
    this.findings = findings;
    this.shared = findings.level;
    this.own = findings.names.map(() => null);  // a class's own threshold, if it has one
    this.goals = findings.names.map(() => "shared");  // by which that was chosen
    this.listeners = [];
    // For each class and step: its correct boxes, and all its boxes.
    [this.hits, this.boxes] = [0, 1].map(() => findings.names.map(() => new Array(101).fill(0)));
    for (const [index, kind, level, count] of findings.box_counts) {
      this.boxes[index][level] += count;
      if (findings.kinds[kind] === "hit") this.hits[index][level] += count;
    }
    for (const counts of [...this.hits, ...this.boxes]) for (let step = 99; step >= 1; step--) counts[step] += counts[step + 1];
    this.objects = findings.names.map(() => 0);
    for (const [count, index] of findings.label_counts) this.objects[index] += count;
  }

  // Calls it now, and whenever a threshold changes.
  watch(listener) {
    this.listeners.push(listener);
    listener();
  }

  changed() {
    for (const listener of this.listeners) listener();
  }

  threshold(index) {
    return this.own[index] ?? this.shared;
  }

  // Every class takes this threshold, whatever it had.
  share(step) {
    this.shared = step;
    this.own.fill(null);
    this.goals.fill("shared");
    this.changed();
  }

  // The lowest and the highest threshold that any box is held to.
  range() {
    const steps = [...this.own.keys()].filter(index => this.boxes[index][1]).map(index => this.threshold(index));
    return steps.length ? [Math.min(...steps), Math.max(...steps)] : [this.shared, this.shared];
  }

  precision(index, step = this.threshold(index)) {
    return this.boxes[index][step] ? this.hits[index][step] / this.boxes[index][step] : null;
  }

  recall(index, step = this.threshold(index)) {
    return this.objects[index] ? this.hits[index][step] / this.objects[index] : null;
  }

  // A label is its class, the level of its correct box, and then the class and level of each other box on it.
  // Returns its kind, and the class that it is taken for.
  fate([index, level, ...others]) {
    if (level >= this.threshold(index)) return ["hit", index];
    for (let at = 0; at < others.length; at += 2) if (others[at + 1] >= this.threshold(others[at])) return ["confused", others[at]];
    return ["missed", null];
  }

  // By kind, with `objects` and `boxes` as the sums. `faint` are the missed that a lower threshold would find.
  totals(chosen = ALL) {
    const totals = Object.fromEntries([...Object.keys(KINDS), "objects", "boxes", "faint"].map(key => [key, 0]));
    const isChosen = index => chosen === ALL || index === chosen;
    for (const [index, kind, level, count] of this.findings.box_counts) {
      if (!isChosen(index) || level < this.threshold(index)) continue;
      totals[this.findings.kinds[kind]] += count;
      totals.boxes += count;
    }
    for (const [count, ...label] of this.findings.label_counts) {
      if (!isChosen(label[0])) continue;
      const [kind] = this.fate(label);
      if (kind !== "hit") totals[kind] += count;
      if (kind === "missed" && (label[1] >= 0 || label.length > 2)) totals.faint += count;
      totals.objects += count;
    }
    return totals;
  }

  // Rows are predicted and columns labelled. A row adds up to its class's boxes, and a column to its objects.
  matrix() {
    const { names, matrix_size: most, classes } = this.findings;
    const present = [...names.keys()].filter(index => this.objects[index] || this.boxes[index][1]);
    const listed = present.filter(index => index < classes.length)
      .sort((a, b) => this.objects[b] - this.objects[a]).slice(0, most).sort((a, b) => a - b);
    const titles = [...listed.map(index => names[index]), ...(present.length > listed.length ? ["(others)"] : []), "(none)"];
    const none = titles.length - 1;
    const place = index => (index === null ? none : listed.includes(index) ? listed.indexOf(index) : none - 1);
    const counts = titles.map(() => titles.map(() => 0));
    for (const index of present) counts[place(index)][none] += this.boxes[index][this.threshold(index)];
    for (const [count, ...label] of this.findings.label_counts) {
      const row = place(this.fate(label)[1]);
      counts[row][place(label[0])] += count;
      if (row !== none) counts[row][none] -= count;
    }
    return { titles, counts };
  }
}
