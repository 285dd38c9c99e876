// Which part of a picture the editor shows. A point is [x, y] and a box is [x1, y1, x2, y2], in the picture's own pixels.
const VIEW_MARGIN = 12;  // screen pixels around a picture, so that a drag can begin outside it
const LARGEST_SCALE = 32;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const sidesOf = box => [box[2] - box[0], box[3] - box[1]];
const centreOf = box => [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
const boxAround = ([x, y], [width, height]) => [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
const holds = (box, [x, y], reach = 0) => x >= box[0] - reach && x <= box[2] + reach && y >= box[1] - reach && y <= box[3] + reach;

class View {
  constructor(stage, onChange) {
    // `extent` is what there is to see, and `fitted` what fills the stage until the user zooms or pans.
    Object.assign(this, { stage, onChange, extent: [0, 0, 1, 1], fitted: null, centre: [0, 0], scale: 1 });
    new ResizeObserver(() => (this.fitted ? this.fit(this.fitted) : this.place(this.centre, this.scale))).observe(stage);
  }

  get room() { return [this.stage.clientWidth, this.stage.clientHeight].map(side => Math.max(side, 4 * VIEW_MARGIN)); }

  get visible() { return boxAround(this.centre, this.room.map(side => side / this.scale)); }

  get showsAll() { return this.scale <= 1.001 * this.scaleFor(this.extent); }

  scaleFor(box) {
    return Math.min(...sidesOf(box).map((side, axis) => (this.room[axis] - 2 * VIEW_MARGIN) / side));
  }

  pointAt({ clientX, clientY }) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [clientX - left, clientY - top].map((offset, axis) => this.visible[axis] + offset / this.scale);
  }

  fit(box = this.extent) {
    this.place(centreOf(box), this.scaleFor(box), box);
  }

  // What lies at `point` stays where it is.
  zoom(factor, point = this.centre) {
    const scale = this.allowed(this.scale * factor);
    this.place(this.centre.map((value, axis) => point[axis] + ((value - point[axis]) * this.scale) / scale), scale);
  }

  // By screen pixels.
  pan(offsets) {
    this.place(this.centre.map((value, axis) => value - offsets[axis] / this.scale), this.scale);
  }

  reveal(box) {
    if (!holds(this.visible, centreOf(box))) this.place(centreOf(box), this.scale);
  }

  allowed(scale) {
    return Math.max(Math.min(scale, LARGEST_SCALE), this.scaleFor(this.extent));
  }

  // The picture never leaves the stage.
  place(centre, scale, fitted = null) {
    this.scale = this.allowed(scale);
    this.centre = centreOf(this.extent).map((middle, axis) => {
      const play = Math.max(sidesOf(this.extent)[axis] - (this.room[axis] - 2 * VIEW_MARGIN) / this.scale, 0) / 2;
      return clamp(centre[axis], middle - play, middle + play);
    });
    this.fitted = fitted;
    this.onChange();
  }
}
