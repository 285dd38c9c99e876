// The editor's mouse, pen and fingers. A drag draws a box, unless it begins on the selected one.
const SLIP = { mouse: 4, other: 9 };  // screen pixels: a press that moves less is a click
const REACH = { mouse: 7, other: 18 };  // screen pixels: how near an edge counts as on it
const ALL_EDGES = [0, 1, 2, 3];
const EDGE_CURSORS = { 0: "ew", 2: "ew", 1: "ns", 3: "ns", "0,1": "nwse", "2,3": "nwse", "2,1": "nesw", "0,3": "nesw" };

const hundredths = value => Math.round(100 * value) / 100;

// With these edges moved, inside a picture of this size. A box that moves as a whole keeps its size.
function shifted(box, edges, offsets, size) {
  if (edges === ALL_EDGES) {
    const allowed = offsets.map((offset, axis) => hundredths(clamp(offset, Math.min(-box[axis], 0), Math.max(size[axis] - box[axis + 2], 0))));
    return box.map((value, edge) => hundredths(value + allowed[edge % 2]));
  }
  const [x1, y1, x2, y2] = box.map((value, edge) => (edges.includes(edge) ? hundredths(clamp(value + offsets[edge % 2], 0, size[edge % 2])) : value));
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

// The edges that a drag from `point` moves: one or two near it, all from within, and null from elsewhere.
function edgesAt(box, point, reach) {
  if (!holds(box, point, reach)) return null;
  const near = [0, 1].flatMap(axis => {
    const inwards = Math.min(reach, sidesOf(box)[axis] / 4);  // so that a small box still has a middle
    return point[axis] <= box[axis] + inwards ? [axis] : point[axis] >= box[axis + 2] - inwards ? [axis + 2] : [];
  });
  return near.length ? near : ALL_EDGES;
}

class Gestures {
  constructor(editor) {
    Object.assign(this, { editor, view: editor.view, pointers: new Map(), drag: null, holdsSpace: false });
    const { stage } = editor;
    stage.onpointerdown = event => this.begin(event);
    stage.onpointermove = event => (this.pointers.has(event.pointerId) ? this.move(event) : this.hover(event));
    stage.onpointerup = event => this.end(event);
    stage.onpointercancel = stage.onlostpointercapture = event => { if (this.pointers.delete(event.pointerId)) this.cancel(); };
    stage.onpointerleave = () => editor.drawGuides(null);
    stage.oncontextmenu = event => event.preventDefault();
    stage.onkeyup = event => { if (event.key === " ") this.holdsSpace = false; };
    stage.onblur = () => { this.holdsSpace = false; };
    stage.addEventListener("wheel", event => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1);  // a trackpad's pinch comes with Ctrl
      this.view.zoom(2 ** clamp(-pixels / 300, -0.5, 0.5), this.view.pointAt(event));
    }, { passive: false });
  }

  reachOf(event) { return (REACH[event.pointerType] ?? REACH.other) / this.view.scale; }

  edgesUnder(event) {
    const { selected } = this.editor;
    return selected && !selected.isLocked && !event.shiftKey ? edgesAt(selected.box, this.view.pointAt(event), this.reachOf(event)) : null;
  }

  hover(event) {
    const edges = this.edgesUnder(event);
    const idle = this.editor.canDraw ? "crosshair" : "grab";
    this.editor.stage.style.cursor = this.holdsSpace ? "grab" : edges === ALL_EDGES ? "move" : edges ? `${EDGE_CURSORS[edges]}-resize` : idle;
    this.editor.drawGuides(edges || !this.editor.canDraw ? null : this.view.pointAt(event));
  }

  begin(event) {
    const { editor } = this;
    if (editor.isFrozen) return;
    editor.stage.focus({ preventScroll: true });
    editor.stage.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, event);
    if (this.pointers.size > 1) return this.cancel();  // a second finger: they pinch
    const edges = this.edgesUnder(event);
    const pans = event.button > 0 || this.holdsSpace || (event.pointerType === "touch" && !editor.fingerEdits) || !(edges || editor.canDraw);
    this.drag = { down: event, start: this.view.pointAt(event), pans, edges, from: edges && editor.selected, hasMoved: false, box: null };
  }

  move(event) {
    const { drag, view, editor } = this;
    const last = this.pointers.get(event.pointerId);
    const other = [...this.pointers.values()].find(one => one !== last);
    const distance = (first, second) => Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
    const offsets = [event.clientX - last.clientX, event.clientY - last.clientY];
    this.pointers.set(event.pointerId, event);
    if (other) {
      view.pan(offsets.map(offset => offset / 2));
      const middle = { clientX: (event.clientX + other.clientX) / 2, clientY: (event.clientY + other.clientY) / 2 };
      return view.zoom((distance(event, other) + 1) / (distance(last, other) + 1), view.pointAt(middle));
    }
    if (!drag) return;
    drag.hasMoved ||= distance(event, drag.down) > (SLIP[event.pointerType] ?? SLIP.other);
    if (!drag.hasMoved) return;
    if (drag.pans) return view.pan(offsets);
    const moved = view.pointAt(event).map((value, axis) => value - drag.start[axis]);
    const corner = drag.start.map((value, axis) => hundredths(clamp(value, 0, editor.size[axis])));
    drag.box = drag.edges ? shifted(drag.from.box, drag.edges, moved, editor.size)
      : shifted([...corner, ...corner], [2, 3], moved.map((offset, axis) => offset + drag.start[axis] - corner[axis]), editor.size);
    editor.drawGuides(drag.edges ? null : view.pointAt(event));
    editor.drawActive();
  }

  end(event) {
    const { drag, editor } = this;
    this.pointers.delete(event.pointerId);
    this.cancel();
    if (!drag) return;
    if (!drag.hasMoved) {
      if (drag.down.button === 0 && !this.holdsSpace) editor.click(drag.start, this.reachOf(event) / 2, event.pointerType === "touch");
    } else if (drag.box && drag.edges) {
      editor.reshape(drag.box);
    } else if (drag.box && Math.min(...sidesOf(drag.box)) >= Math.max(3 / this.view.scale, 0.5)) {
      editor.addDrawn(drag.box);
    }
  }

  cancel() {
    this.drag = null;
    this.editor.drawGuides(null);
    this.editor.drawActive();
  }
}
