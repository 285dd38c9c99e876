// The dialog in which suspects are judged. Its editor has the picture's labels, with every decision laid over them.
const [ORANGE, BLUE, GREEN, RED] = ["#ff922b", "#74c0fc", "#69db7c", "#ff6b6b"];
const OUTCOMES = { add: "added", change: "changed", delete: "deleted", keep: "kept as it is" };

class Reviewer {
  constructor(review, decisions, onDecision) {
    Object.assign(this, { review, decisions, onDecision, names: review.exact_names, suspects: [], index: 0 });
    const editor = this.editor = new Editor({
      names: () => this.names,
      look: item => ({ color: item.key === this.key ? ORANGE : item.isDecided ? GREEN : BLUE, isDashed: item.isProposed }),
      decorate: (view, unit) => this.suspect && this.marks(view, unit),
      onEdit: edit => this.save(edit),
      onSelect: () => this.showControls(),
    });
    editor.canDraw = !review.has_shapes;
    editor.buttons.add.hidden = editor.buttons.add.disabled = editor.buttons.finger.disabled = review.has_shapes;
    this.buttons = {
      accept: keyButton(["A"], "Accept", () => { this.decide(this.key, this.accepted()); this.move(1); }),
      remove: keyButton(["D", "Delete", "Backspace"], "Delete the label", () => this.remove()),
      keep: keyButton(["K"], "Keep as it is", () => { this.decide(this.key, this.kept()); this.move(1); }),
      undo: keyButton(UNDO_KEYS, "Undo", () => this.retrace("undo")),
      redo: keyButton(REDO_KEYS, "Redo", () => this.retrace("redo")),
      back: keyButton(["ArrowLeft"], "Back", () => this.move(-1)),
      next: keyButton(["ArrowRight"], "Next", () => this.move(1)),
      download: keyButton(["S"], "Download", () => decisions.download()),
      close: keyButton(["Escape"], "Close", () => this.dialog.close()),
    };
    this.classes = html("select", { "aria-label": "Class" }, this.names.map((name, index) => html("option", { value: index }, name.slice(0, 60))));
    this.classes.onchange = () => editor.setClass(+this.classes.value);
    this.heading = html("div", { "aria-live": "polite" });
    this.place = html("p", { class: "soft", id: "place" });
    const buttons = Object.values(this.buttons);
    this.dialog = html("dialog", { id: "review", "aria-label": "Judge a suspect label" }, this.heading, editor.stage,
      html("div", { class: "row tools" }, buttons.slice(0, 3), this.classes, buttons.slice(3), Object.values(editor.buttons)), this.place,
      note(review.has_shapes ? `Here you can change a class or delete a label. To add or move ${words.shapes}, edit the label's file.`
        : "Drag the orange box or its edges to fit it. Press any other label to edit that, and drag elsewhere to box an object. What you have changed is green, or red if deleted."));
    this.dialog.onkeydown = event => {
      if (!belongsToControl(event) && (editor.press(event) || pressButton(buttons, event))) event.preventDefault();
    };
  }

  get suspect() { return this.suspects[this.index]; }

  get picture() { return this.review.pictures[this.suspect.picture]; }

  get key() { return this.suspect && this.decisions.keyOfSuspect(this.suspect); }

  open(suspects, index) {
    Object.assign(this, { suspects, index });
    this.dialog.showModal();
    this.move(0);
  }

  // To another suspect.
  move(by) {
    this.index = clamp(this.index + by, 0, this.suspects.length - 1);
    const { suspect, picture, editor } = this;
    const [width, height] = editor.view.room;
    this.decisions.load();
    editor.letFingerEdit(false);
    editor.drawnClass = (suspect.label ?? suspect.found).class;
    editor.show(html("img", { src: picture.jpeg, alt: picture.image }), picture.size, picture.window, viewAround(suspect, picture, 4, width / height));
    this.refresh(this.key);
  }

  refresh(selectedKey = this.editor.selected?.key) {
    if (!this.dialog.open) return;
    const items = this.items();
    this.editor.setItems(items, items.findIndex(item => item.key === selectedKey));
  }

  // A label's box and class, as they have been decided so far.
  decided(key, label) {
    const row = ["add", "change"].includes(this.decisions.rows[key]?.action) ? this.decisions.rows[key] : null;
    return { box: newBoxOf(row) ?? pixels(label.box), class: row?.new_class == null ? label.class : this.names.indexOf(row.new_class) };
  }

  // What Accept gives: the user's own edits, and the model's view for the rest.
  proposal() {
    const { fault, label, found } = this.suspect;
    const takesBox = ["unlabelled", "loose"].includes(fault) && !this.review.has_shapes;
    return this.decided(this.key, { box: (takesBox ? found : label ?? found).box, class: (found ?? label).class });
  }

  items() {
    const { picture, suspect, key: ownKey, decisions: { rows } } = this;
    const labels = picture.labels.map(row => ({ box: row.slice(0, 4), class: row[4] }));
    const labelled = new Map(labels.map(label => [this.decisions.keyOf(picture, label), label]));
    const added = Object.keys(rows).filter(key => rows[key]?.action === "add" && rows[key].image === picture.image);
    const items = [...new Set([...labelled.keys(), ...added, ownKey])].filter(key => rows[key]?.action !== "delete").map(key => {
      const label = key === ownKey ? suspect.label : labelled.get(key);
      const item = { key, label, isLocked: this.review.has_shapes, isDecided: Boolean(rows[key]), ...this.decided(key, label ?? suspect.found ?? suspect.label) };
      if (key !== ownKey) return item;
      const { box } = this.proposal();  // a loose label is fitted from the model's box
      return { ...item, box, isProposed: label ? String(box) !== String(item.box) : rows[key]?.action !== "add" };
    });
    return items.filter(item => item.label || !this.review.has_shapes);
  }

  // Under the boxes: the suspect, the labels that have been deleted, and the model's boxes that have been refused.
  marks(view, unit) {
    const gone = this.decisions.all.filter(row => row.image === this.picture.image && (row.action === "delete" || (row.action === "keep" && newBoxOf(row))));
    const crossed = gone.map(row => {
      const [x1, y1, x2, y2] = newBoxOf(row) ?? CORNERS.map(corner => row[corner]);
      return svg("path", { class: "gone", d: `M${x1} ${y1}H${x2}V${y2}H${x1}ZL${x2} ${y2}M${x2} ${y1}L${x1} ${y2}`, stroke: RED });
    });
    const pairs = pointPairs(this.suspect.found?.shape, this.suspect.label?.shape);
    return [...crossed, ...suspectMarks(this.suspect, unit, this.review.has_shapes ? 2 : 1), ...captions(pointNames(pairs, unit), view, unit)];
  }

  // The row that gives a label this box and class, or that adds them. Undefined if nothing differs.
  changed(label, { box, class: classId }) {
    if (!label) return this.review.has_shapes ? undefined : this.decisions.row(this.picture, "add", label, box, classId);
    const [newBox, newClass] = [String(box) === String(pixels(label.box)) ? undefined : box, classId === label.class ? undefined : classId];
    return newBox || newClass !== undefined ? this.decisions.row(this.picture, "change", label, newBox, newClass) : undefined;
  }

  accepted() {
    return this.changed(this.suspect.label, this.proposal());
  }

  // With the model's own box, wherever it has been dragged: by that, a later report knows not to ask again.
  kept() {
    const { label, found } = this.suspect;
    return this.decisions.row(this.picture, "keep", label, label ? undefined : pixels(found.box));
  }

  // An edit saves only what it has changed, and none of the model's view with it.
  save({ old, item, isContinued }) {
    const key = old?.key ?? `${this.picture.image} drawn ${Math.random()}`;
    const label = old?.label;
    const box = item && (label && item.box === old.box ? this.decided(key, label).box : item.box);
    const row = item ? this.changed(label, { box, class: item.class }) : label && this.decisions.row(this.picture, "delete", label);
    this.decide(key, row ?? (key === this.key ? this.kept() : undefined), isContinued);
    this.refresh(key);
  }

  decide(key, row, isContinued) {
    this.decisions.set(key, row, this.suspect, isContinued);
    this.onDecision();
  }

  remove() {
    if (this.editor.selected && this.editor.selected.key !== this.key) return this.editor.deleteSelected();
    this.decide(this.key, this.suspect.label ? this.decisions.row(this.picture, "delete", this.suspect.label) : this.kept());
    this.move(1);
  }

  // It goes to the suspect at which that step was taken.
  retrace(direction) {
    const step = this.decisions.retrace(direction);
    const index = this.suspects.findIndex(suspect => this.decisions.keyOfSuspect(suspect) === step?.at);
    this.onDecision();
    if (index >= 0 && index !== this.index) this.move(index - this.index);
    else this.refresh(this.key);
  }

  showControls() {
    const { suspect, editor, buttons, decisions } = this;
    const [title, text] = describe(suspect, this.names);
    const action = decisions.of(suspect)?.action;
    const isDone = this.suspects.every(one => decisions.of(one));
    this.heading.replaceChildren(html("h3", {}, `${this.index + 1} of ${this.suspects.length}. ${title}`, action && html("mark", {}, OUTCOMES[action])),
      html("p", {}, text, isDone && html("b", {}, " All are judged: press S to download them.")));
    this.place.replaceChildren(this.picture.image, html("br"), suspect.place);
    this.classes.value = editor.drawnClass = editor.selected?.class ?? editor.drawnClass;
    const focused = document.activeElement;
    const accepted = this.accepted();
    buttons.accept.disabled = !accepted;
    buttons.accept.lastChild.textContent = accepted?.new_class == null ? "Accept" : `Accept as ${accepted.new_class.slice(0, 24)}`;
    buttons.remove.disabled = !suspect.label && action !== "add" && [undefined, this.key].includes(editor.selected?.key);
    buttons.undo.disabled = !decisions.history.done.length;
    buttons.redo.disabled = !decisions.history.undone.length;
    if (focused?.disabled) editor.stage.focus();  // or the keys would reach nothing
  }
}
