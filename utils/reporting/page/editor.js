// The editor of a picture's boxes, for the labelling page and for the report's dialog.
// An item is { box, class } and whatever its owner adds, such as `isLocked`. Items are replaced, never changed.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CAPTION_PIXELS = 12;
const MOST_CAPTIONS = 120;
const SECOND_DIGIT_MS = 700;
const CLASS_COLORS = ["#3bc9ff", "#ff5fa2", "#7cf04b", "#ffd43b", "#b197fc", "#ff8a3d", "#38f0c8", "#ff5c5c", "#f1f3f5", "#7f9cff", "#f08cff", "#c9b08a"];

const classColor = index => CLASS_COLORS[index] ?? `hsl(${(137.5 * index) % 360} 90% 68%)`;

class Editor {
  // The owner gives `names()`, `look(item)` for its colour, dashes and further marks, and `onEdit(edit)`. It may give
  // `onSelect()`, `decorate(view, unit)` for what lies under the boxes, and `snap(place)`, which finds an object.
  constructor(owner) {
    Object.assign(this, { owner, items: [], index: -1, size: [1, 1], drawnClass: 0, canDraw: true, isFrozen: false, showsNames: true });
    this.image = html("img", { alt: "" });
    [this.resting, this.active, this.guides] = [svg("g"), svg("g"), svg("path", { class: "guides" })];
    this.overlay = svg("svg", { role: "img", "aria-label": "The picture's boxes" }, this.resting, this.guides, this.active);
    this.stage = html("div", { class: "stage", tabindex: 0, autofocus: "" }, this.image, this.overlay);
    this.view = new View(this.stage, () => this.draw());
    this.gestures = new Gestures(this);
    this.buttons = {
      add: keyButton(["N"], "New box", () => this.addInView()),
      whole: keyButton(["Z"], "Zoom", () => this.view.fit(this.view.showsAll ? this.closeUp() : undefined)),
      closer: keyButton(["+", "="], "In", () => this.view.zoom(1.5, this.selected ? centreOf(this.selected.box) : undefined)),
      farther: keyButton(["-"], "Out", () => this.view.zoom(1 / 1.5)),
      names: keyButton(["H"], "Names", () => { this.showsNames = !this.showsNames; this.draw(); }),
      finger: Object.assign(keyButton([], "Finger draws", () => this.letFingerEdit(!this.fingerEdits)), { className: "for-touch" }),
    };
    for (const name of ["add", "closer", "farther"]) this.buttons[name].className = "for-keys";
    this.letFingerEdit(true);
  }

  get selected() { return this.items[this.index]; }

  // `image` is an <img> of the part `extent` of a picture of this size.
  show(image, size, extent = [0, 0, ...size], focus = extent) {
    this.image.replaceWith(image);
    Object.assign(this, { image, size, items: [], index: -1, typed: null });
    this.gestures.cancel();
    this.view.extent = extent;
    this.view.fit(focus);
  }

  // As the owner has them. It is no edit.
  setItems(items, index = -1) {
    this.items = items;
    if (this.gestures.drag?.edges) this.gestures.cancel();
    this.select(index);
  }

  select(index) {
    this.index = index;
    this.draw();
    this.owner.onSelect?.();
  }

  // Otherwise a finger scrolls and pans, and a swipe changes nothing.
  letFingerEdit(edits) {
    this.fingerEdits = edits;
    this.stage.classList.toggle("scrolls", !edits);
    this.buttons.finger.setAttribute("aria-pressed", edits);
  }

  // Every edit comes through here. With no `old`, the item is added; with no `item`, the old one is deleted.
  replace(old, item, { isContinued = false, isSnap = false, selects = true } = {}) {
    const before = this.items;
    this.items = old ? before.flatMap(one => (one === old ? item ?? [] : one)) : [...before, item];
    this.typed = null;
    this.select(selects ? this.items.indexOf(item) : this.index);
    this.owner.onEdit({ old, item, before, after: this.items, isContinued, isSnap });
  }

  reshape(box, isContinued) {
    const old = this.selected;
    if (!old || String(box) === String(old.box) || Math.min(...sidesOf(box)) < Math.min(1, ...sidesOf(old.box)) - 0.005) return false;
    this.replace(old, { ...old, box }, { isContinued });
    return true;
  }

  deleteSelected() {
    if (this.selected) this.replace(this.selected, null);
  }

  // Of the selected box, and of those that are drawn from now on.
  setClass(index, isContinued) {
    const isEdit = Boolean(this.selected) && this.selected.class !== index;
    this.drawnClass = index;
    if (isEdit) this.replace(this.selected, { ...this.selected, class: index }, { isContinued });
    else this.select(this.index);
    return isEdit;
  }

  addInView() {
    const sides = sidesOf(this.view.visible).map((side, axis) => Math.min(side, sidesOf(this.view.extent)[axis]) / 5);
    this.replace(null, { box: boxAround(this.view.centre, sides).map(hundredths), class: this.drawnClass });
  }

  // The snap is an edit of its own, so undoing it gives the box as it was drawn.
  async addDrawn(box) {
    this.replace(null, { box, class: this.drawnClass });
    const found = await this.found({ box });
    const old = this.items.find(item => item.box === box);  // unless it has been moved or deleted since
    if (found && old && this.gestures.drag?.from !== old && String(found.box) !== String(box)) this.replace(old, { ...old, box: found.box }, { isSnap: true, selects: false });
  }

  // It selects the smallest box there, and the next if that is selected already. On no box, it asks for the object.
  async click(point, reach, isTouch) {
    const area = item => sidesOf(item.box)[0] * sidesOf(item.box)[1];
    const under = this.items.filter(item => holds(item.box, point, reach)).sort((first, second) => area(first) - area(second));
    const isRepeated = this.clicked && holds([...this.clicked, ...this.clicked], point, reach);
    Object.assign(this, { clicked: point, typed: null });
    this.select(this.items.indexOf(under[isRepeated ? (under.indexOf(this.selected) + 1) % under.length : 0]));
    if (under.length && isTouch) this.letFingerEdit(true);
    const found = !under.length && holds([0, 0, ...this.size], point) && await this.found({ point });
    if (found && !this.items.some(item => holds(item.box, point) || String(item.box) === String(found.box))) {
      this.replace(null, { box: found.box, class: found.class ?? this.drawnClass }, { selects: !this.gestures.drag });
    }
  }

  // Null if the answer comes when the user has gone on.
  async found(place) {
    const { image } = this;
    const found = await this.owner.snap?.(place);
    return found?.box && image === this.image && !this.isFrozen ? found : null;
  }

  closeUp() {
    const box = this.selected?.box;
    return box ? boxAround(centreOf(box), sidesOf(box).map(side => 2.5 * side)) : boxAround(this.view.centre, sidesOf(this.view.extent).map(side => side / 2.5));
  }

  // Returns whether the key was the editor's.
  press(event) {
    const arrow = ARROWS[event.key];
    const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1];
    if (this.gestures.drag?.box) {  // in the middle of a drag
      if (event.key === "Escape") this.gestures.cancel();
    } else if (arrow && event.shiftKey) {
      this.nudge(arrow, event);
    } else if (arrow && (event.ctrlKey || event.metaKey)) {
      this.view.pan(arrow.map(sign => -80 * sign));
    } else if (arrow?.[1] && !event.altKey) {
      this.selectNext(arrow[1]);
    } else if (event.key === " ") {
      this.gestures.holdsSpace = true;
    } else if (digit && !event.ctrlKey && !event.metaKey && !event.altKey && (/\d/.test(event.key) || !event.shiftKey)) {
      if (!event.repeat) this.typeDigit(digit, event.timeStamp);
    } else {
      return pressButton(Object.values(this.buttons), event);
    }
    return true;
  }

  nudge(arrow, { altKey, repeat }) {
    if (!this.selected || this.selected.isLocked) return;
    const { box } = this.selected;
    const offsets = arrow.map(sign => sign * Math.max(Math.round(Math.min(...sidesOf(box)) / 25), 1) * (repeat ? 3 : 1));
    if (altKey && sidesOf(box).some((side, axis) => side + offsets[axis] <= 0)) return;
    const isContinued = repeat && this.isNudging;
    this.isNudging = this.reshape(shifted(box, altKey ? [2, 3] : ALL_EDGES, offsets, this.size), isContinued) || isContinued;
    if (this.selected) this.view.reveal(this.selected.box);
  }

  // From left to right.
  selectNext(by) {
    const order = [...this.items].sort((first, second) => first.box[0] - second.box[0]);
    const next = order.at(this.selected ? (order.indexOf(this.selected) + by) % order.length : Math.min(by, 0));
    this.typed = null;
    this.select(this.items.indexOf(next));
    if (next) this.view.reveal(next.box);
  }

  // Classes count from 1. Two digits in quick succession are one number, and one edit.
  typeDigit(digit, time) {
    const { typed } = this;
    const count = this.owner.names().length;
    const continues = typed && time - typed.time < SECOND_DIGIT_MS && +(typed.digits + digit) <= count;
    const digits = continues ? typed.digits + digit : digit;
    if (+digits < 1 || +digits > count) return;
    const isContinued = Boolean(continues && typed.isEdit);
    const isEdit = this.setClass(digits - 1, isContinued) || isContinued;
    this.typed = { digits, time, isEdit };
  }

  draw() {
    const { visible, scale, extent } = this.view;
    const [width, height] = sidesOf(extent);
    const corner = [0, 1].map(axis => `${(extent[axis] - visible[axis]) * scale}px`);
    Object.assign(this.image.style, { width: `${width}px`, height: `${height}px`, transform: `translate(${corner}) scale(${scale})`, imageRendering: scale > 6 ? "pixelated" : "" });
    this.overlay.setAttribute("viewBox", [visible[0], visible[1], ...sidesOf(visible)].join(" "));
    this.buttons.names.setAttribute("aria-pressed", this.showsNames);
    const unit = CAPTION_PIXELS / scale;
    const shown = this.items.filter(({ box }) => box[2] > visible[0] && box[3] > visible[1] && box[0] < visible[2] && box[1] < visible[3]);
    const others = shown.filter(item => item !== this.selected);
    const named = [this.selected, ...(this.showsNames && others.length <= MOST_CAPTIONS ? others : [])].filter(item => shown.includes(item));
    this.resting.replaceChildren(svg("g", {}, this.owner.decorate?.(visible, unit)), ...others.map(item => this.outlined(item, item.box, "around")),
      ...captions(named.map(item => [item.box, (this.owner.names()[item.class] ?? "").slice(0, 24), this.owner.look(item).color]), visible, unit));
    this.drawActive();
  }

  // A dark line under the coloured one shows on any picture.
  outlined(item, box, kind) {
    const { color, isDashed, marks } = this.owner.look(item);
    return svg("g", {}, marks, rectangle(box, "#0008", { "stroke-width": 4 }), rectangle(box, color, { class: kind, "stroke-dasharray": isDashed ? "6 4" : "none" }));
  }

  // Only this is drawn again during a drag.
  drawActive() {
    const { drag } = this.gestures;
    const isNew = drag?.box && !drag.edges;
    const parts = [isNew && this.outlined({ class: this.drawnClass }, drag.box, "drawing")];
    if (this.selected) {
      const box = (!isNew && drag?.box) || this.selected.box;
      const hasHandles = !this.selected.isLocked && !isNew;
      const corners = hasHandles ? [[0, 1], [2, 1], [2, 3], [0, 3]] : [];
      parts.push(this.outlined(this.selected, box, "editable"), corners.map(([x, y]) => svg("circle", { class: "handle", cx: box[x], cy: box[y], r: 4.5 / this.view.scale })));
    }
    this.active.replaceChildren(...parts.flat().filter(Boolean));
  }

  // Lines through the pointer, to put a corner level with an object's edges.
  drawGuides(point) {
    const [left, top, right, bottom] = this.view.visible;
    this.guides.setAttribute("d", point ? `M${left} ${point[1]}H${right}M${point[0]} ${top}V${bottom}` : "");
  }
}
