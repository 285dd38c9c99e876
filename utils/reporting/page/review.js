// The suspect labels, and the dialog in which they are judged.
const PAGE_OF_SUSPECTS = 12;
const ORANGE = "#ff922b";
const OUTCOMES = { add: "added", change: "changed", delete: "deleted", keep: "kept as it is" };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function describe(suspect, names) {
  const [label, found] = [suspect.label, suspect.found].map(one => one && names[one.class].slice(0, 60));
  const sure = suspect.found && `(confidence ${fixed(suspect.found.conf, 2)})`;
  return {
    unlabelled: ["No label?", `The model sees ${found} ${sure}, and no label fits it.`],
    class: ["Wrong class?", `It is labelled ${label}, but the model sees ${found} ${sure}.`],
    loose: [words.loose, `The model ${words.shapes === "points" ? "places the points of" : "draws"} this ${found} differently ${sure}.`],
    empty: ["A label on nothing?", `It is labelled ${label}, but the model sees nothing there.`],
  }[suspect.fault];
}

// The part of its picture around a suspect: `times` its size, and in this shape as far as the picture allows.
function viewAround(suspect, picture, times, aspect) {
  const [left, top, right, bottom] = picture.window;
  const boxes = [suspect.label, suspect.found].filter(Boolean).map(one => pixels(one.box));
  const [x1, y1, x2, y2] = [0, 1, 2, 3].map(index => (index < 2 ? Math.min : Math.max)(...boxes.map(box => box[index])));
  const wanted = Math.max(times * (x2 - x1), times * (y2 - y1) * aspect, (times * Math.max(right - left, bottom - top)) / 12);
  const [width, height] = [Math.min(wanted, right - left), Math.min(wanted / aspect, bottom - top)];
  const x = Math.min(Math.max((x1 + x2 - width) / 2, left), right - width);
  const y = Math.min(Math.max((y1 + y2 - height) / 2, top), bottom - height);
  return [x, y, x + width, y + height];
}

function suspectPicture(suspect, picture, view, ...more) {
  const [left, top, right, bottom] = picture.window;
  const unit = Math.max(view[2] - view[0], view[3] - view[1]) / (!more.length ? 16 : innerWidth < 600 ? 28 : 55);
  const pairs = pointPairs(suspect.found?.shape, suspect.label?.shape);
  const drawn = (one, color, attributes) => one && outline(pixels(one.box), one.shape, color, attributes);
  return svg("svg", { viewBox: [view[0], view[1], view[2] - view[0], view[3] - view[1]].join(" "), role: "img", "aria-label": picture.image },
    svg("image", { href: picture.jpeg, x: left, y: top, width: right - left, height: bottom - top, preserveAspectRatio: "none" }),
    drawn(suspect.found, ORANGE, { "stroke-width": more.length ? 1 : 2 }), drawn(suspect.label, "#fff", { "stroke-dasharray": "6 4" }),
    pointMarks(pairs, unit), more.length > 0 && captions(pointNames(pairs, unit), view, unit), ...more);
}

class Reviewer {
  constructor(review, decisions, onDecision) {
    Object.assign(this, { review, decisions, onDecision, names: review.exact_names, suspects: [], index: 0, showsWhole: false });
    const button = (key, text, act) => {
      const node = html("button", { "aria-keyshortcuts": key }, html("kbd", {}, { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc" }[key] ?? key), ` ${text}`);
      node.onclick = act;
      return [key.toLowerCase(), node];
    };
    this.buttons = Object.fromEntries([
      button("A", "Accept", () => { this.accept(); this.move(1); }),
      button("D", "Delete the label", () => { this.decide("delete"); this.move(1); }),
      button("K", "Keep as it is", () => { this.decide("keep", this.suspect.label ? null : this.box); this.move(1); }),
      button("U", "Undo", () => { this.decide(null); this.move(0); }),
      button("ArrowLeft", "Back", () => this.move(-1)),
      button("ArrowRight", "Next", () => this.move(1)),
      button("Z", "Zoom", () => { this.showsWhole = !this.showsWhole; this.draw(); }),
      button("S", "Download", () => decisions.download()),
      button("Escape", "Close", () => this.dialog.close()),
    ]);
    this.classes = html("select", { "aria-label": "Class" }, this.names.map((name, index) => html("option", { value: index }, name.slice(0, 60))));
    this.classes.onchange = () => { this.accept(); this.draw(); };
    this.heading = html("div", { "aria-live": "polite" });
    this.stage = html("div", { class: "stage", tabindex: 0, autofocus: "" });
    this.place = html("p", { class: "soft", id: "place" });
    this.dialog = html("dialog", { id: "review", "aria-label": "Judge a suspect label" }, this.heading, this.stage,
      html("div", { class: "row" }, Object.values(this.buttons).slice(0, 3), this.classes, Object.values(this.buttons).slice(3)), this.place,
      !review.has_shapes && note("The orange box is what Accept gives. Drag it or its corners to fit, or use Shift with the arrows to move it, and Shift and Alt to size it."),
      review.has_shapes && note(`Here you can change a class or delete a label. To add or move ${words.shapes}, edit the label's file.`));
    this.dialog.onkeydown = event => this.press(event);
    this.stage.onpointerdown = event => this.drag(event);
  }

  get suspect() { return this.suspects[this.index]; }

  get picture() { return this.review.pictures[this.suspect.picture]; }

  open(suspects, index) {
    Object.assign(this, { suspects, index });
    this.move(0);
    this.dialog.showModal();
  }

  // To another suspect. The box and the class are those decided on, or else those that the model proposes.
  move(by) {
    this.index = Math.min(Math.max(this.index + by, 0), this.suspects.length - 1);
    const { fault, label, found } = this.suspect;
    const row = this.decisions.of(this.suspect);
    this.box = pixels((["unlabelled", "loose"].includes(fault) ? found : label).box);
    this.classes.value = (found ?? label).class;
    if (["add", "change"].includes(row?.action)) {
      this.box = row.new_x1 == null ? pixels(label.box) : [row.new_x1, row.new_y1, row.new_x2, row.new_y2];
      this.classes.value = this.names.indexOf(row.new_class ?? row.class);
    }
    this.draw();
  }

  decide(action, box, name) {
    this.decisions.set(this.suspect, action, box, name);
    this.onDecision();
  }

  // What differs from the label, as [box, name]. A box cannot stand for a shape, so those take only a class.
  changes() {
    const { label } = this.suspect;
    const isMoved = !this.review.has_shapes && (!label || String(pixels(label.box)) !== String(this.box));
    const isRenamed = label ? +this.classes.value !== label.class : isMoved;
    return [isMoved ? this.box : undefined, isRenamed ? this.names[this.classes.value] : undefined];
  }

  accept() {
    const changes = this.changes();
    if (changes.some(Boolean)) this.decide(this.suspect.label ? "change" : "add", ...changes);
    else if (this.suspect.label) this.decide("keep");
  }

  draw() {
    const { suspect, picture, box } = this;
    const view = this.showsWhole ? picture.window : viewAround(suspect, picture, 4, innerWidth < 600 ? 1 : 1.6);
    const unit = Math.max(view[2] - view[0], view[3] - view[1]) / (innerWidth < 600 ? 28 : 55);
    const around = picture.labels.filter(([x1, y1, x2, y2]) => x2 > view[0] && y2 > view[1] && x1 < view[2] && y1 < view[3]);
    const corners = [[0, 1], [2, 1], [2, 3], [0, 3]];
    const editor = this.review.has_shapes ? [] : [
      rectangle(box, ORANGE, { "stroke-width": 3, "data-edges": "0,1,2,3", class: "editable" }),
      ...corners.map(([x, y]) => svg("circle", { cx: box[x], cy: box[y], r: unit / 2.5, "stroke-width": unit, fill: ORANGE, "data-edges": `${x},${y}` })),
    ];
    this.stage.replaceChildren(suspectPicture(suspect, picture, view,
      around.map(row => rectangle(row, "#74c0fc", { "stroke-width": 1, class: "around" })),
      captions(around.map(row => [row, this.names[row[4]].slice(0, 24), "#74c0fc"]), view, unit), editor));

    const [title, text] = describe(suspect, this.names);
    const action = this.decisions.of(suspect)?.action;
    const isDone = this.suspects.every(one => this.decisions.of(one));
    this.heading.replaceChildren(html("h3", {}, `${this.index + 1} of ${this.suspects.length}. ${title}`, action && html("mark", {}, OUTCOMES[action])),
      html("p", {}, text, isDone && html("b", {}, " All are judged: press S to download them.")));
    this.place.replaceChildren(picture.image, html("br"), suspect.place);
    const focused = document.activeElement;
    this.buttons.a.disabled = !this.changes().some(Boolean);
    this.buttons.d.disabled = !suspect.label;
    this.buttons.u.disabled = !action;
    if (focused?.disabled) this.stage.focus();  // or the keys would reach nothing
  }

  press(event) {
    if (event.target === this.classes || event.ctrlKey || event.metaKey) return;
    const arrow = ARROWS[event.key];
    if (arrow && event.shiftKey && !this.review.has_shapes) {
      const step = Math.max(Math.round(Math.min(this.box[2] - this.box[0], this.box[3] - this.box[1]) / 25), 1);
      this.shift(this.box, event.altKey ? [2, 3] : [0, 1, 2, 3], arrow.map(sign => sign * step));
      this.accept();
      this.draw();
    } else if (this.buttons[event.key.toLowerCase()] && !event.altKey && !(event.repeat && !arrow)) {
      this.buttons[event.key.toLowerCase()].click();
    } else {
      return;
    }
    event.preventDefault();
  }

  // Move these edges of a box. It stays in its image, and keeps an area.
  shift(from, edges, offsets) {
    const size = this.picture.size;
    const box = from.map((value, edge) => Math.min(Math.max(value + (edges.includes(edge) ? offsets[edge % 2] : 0), 0), size[edge % 2]));
    if (box[2] - box[0] >= 1 && box[3] - box[1] >= 1) this.box = box;
  }

  drag(down) {
    const edges = down.target.dataset?.edges?.split(",").map(Number);
    if (!edges) return;
    const [from, scale] = [this.box, this.stage.firstChild.getScreenCTM().a];
    this.stage.setPointerCapture(down.pointerId);
    this.stage.onpointermove = event => {
      this.shift(from, edges, [(event.clientX - down.clientX) / scale, (event.clientY - down.clientY) / scale]);
      this.draw();
    };
    this.stage.onlostpointercapture = () => {
      this.stage.onpointermove = null;
      if (this.box !== from) this.accept();
      this.draw();
    };
  }
}

function suspectsSection({ review }) {
  const decisions = new Decisions(review);
  const likely = review.list.filter(suspect => suspect.is_likely);
  const list = html("div", { id: "suspects", class: "grid" });
  const [start, more, unlikely, download] = ["start", "more-suspects", "unlikely", "download"].map(id => html("button", { id }));
  const progress = html("p", { id: "progress", role: "status" });
  const reviewer = new Reviewer(review, decisions, () => showDecisions());
  let shown = likely;
  let limit = PAGE_OF_SUSPECTS;

  function showDecisions() {
    list.querySelectorAll("mark").forEach((mark, index) => { mark.textContent = OUTCOMES[decisions.of(shown[index])?.action] ?? ""; });
    const count = decisions.all.length;
    download.disabled = !count;
    download.textContent = `Download fixes.csv (${whole(count)})`;
    progress.textContent = decisions.isKept ? "" : "This browser does not keep your decisions, so download them before you leave.";
  }

  function update() {
    list.replaceChildren(...shown.slice(0, limit).map((suspect, index) => {
      const picture = review.pictures[suspect.picture];
      const [title, text] = describe(suspect, review.exact_names);
      const button = html("button", { class: "picture", "aria-label": `Judge ${index + 1}: ${text}` }, suspectPicture(suspect, picture, viewAround(suspect, picture, 2, 1)));
      button.onclick = () => reviewer.open(shown, index);
      return html("figure", { class: "card" }, button, html("figcaption", {}, html("b", {}, `${index + 1}. ${title}`), html("mark"), html("br"), text));
    }));
    start.hidden = !shown.length;
    start.textContent = `Judge ${shown.length === 1 ? "it" : `these ${whole(shown.length)}`}`;
    more.hidden = shown.length <= limit;
    more.textContent = "Show more";
    unlikely.hidden = shown.length === review.list.length;
    unlikely.textContent = `Add ${whole(review.list.length - likely.length)} less likely`;
    showDecisions();
  }

  start.onclick = () => reviewer.open(shown, Math.max(shown.findIndex(suspect => !decisions.of(suspect)), 0));
  more.onclick = () => { limit += 4 * PAGE_OF_SUSPECTS; update(); };
  unlikely.onclick = () => { shown = review.list; update(); start.focus(); };
  download.onclick = () => decisions.download();
  update();
  const found = review.likely_count
    ? `In ${review.coverage}, the model confidently disagrees with the labels in ${whole(review.likely_count)} places. Either may be wrong.`
    : `In ${review.coverage}, the model confidently disagrees with no label.`;
  const rest = likely.length < review.likely_count ? ` This page has room for ${whole(likely.length)} of them. The next report brings more, and suspects.csv lists all.` : "";
  return html("section", { id: "check" }, html("h2", {}, "Labels to check"),
    note(`${found}${rest}${review.list.length ? ` The model's ${words.one} is orange, and the label is dashed.` : ""}`),
    html("div", { class: "row" }, start, unlikely, review.list.length + decisions.all.length > 0 && download), progress, list, more,
    review.list.length > 0 && html("div", { class: "card", id: "apply" },
      note(`Save the download as ${review.file}, and train with it. Your label files stay as they are.`), commandBox(review.apply.command)),
    review.rest && html("div", { class: "card", id: "rest" }, note("The training images may have faults too. This searches all of them:"), commandBox(review.rest.command)),
    reviewer.dialog);
}
