// The large picture. A slide has a `title`, and gives its picture by `draw(zoom)` and its text by `details()`.
const MOST_ZOOM = 8;

class Viewer {
  constructor() {
    const button = (keys, text, act) => ({ keys, node: Object.assign(html("button", { "aria-keyshortcuts": keys[0] }, text), { onclick: act }) });
    this.buttons = [
      button(["ArrowLeft"], "← Previous", () => this.show(this.index - 1)),
      button(["ArrowRight"], "Next →", () => this.show(this.index + 1)),
      button(["+", "="], "Zoom in", () => this.zoomTo(2 * this.zoom)),
      button(["-"], "Zoom out", () => this.zoomTo(this.zoom / 2)),
      button(["Escape"], "Close", () => this.dialog.close()),
    ];
    [this.title, this.frame, this.details] = [html("h3", { "aria-live": "polite" }), html("div", { class: "frame" }), html("div")];
    this.dialog = html("dialog", { id: "viewer", "aria-label": "The picture, large" },
      html("div", { class: "row" }, this.title, this.buttons.map(({ node }) => node)), this.frame, this.details);
    this.dialog.onclick = event => event.target === this.dialog && this.dialog.close();
    this.dialog.onkeydown = event => {
      const pressed = !(event.ctrlKey || event.metaKey || event.altKey) && this.buttons.find(({ keys }) => keys.includes(event.key));
      if (!pressed) return;
      event.preventDefault();
      pressed.node.click();
    };
    this.frame.onclick = event => {
      const { left, top } = this.frame.getBoundingClientRect();
      this.zoomTo(this.zoom < MOST_ZOOM ? 2 * this.zoom : 1, event.clientX - left, event.clientY - top);
    };
  }

  open(slides, index) {
    this.slides = slides;
    this.dialog.showModal();
    this.show(index);
  }

  show(index) {
    this.index = (index + this.slides.length) % this.slides.length;
    const slide = this.slides[this.index];
    this.title.textContent = `${this.index + 1} of ${this.slides.length}. ${slide.title}`;
    this.details.replaceChildren(slide.details());
    this.zoom = 1;
    this.zoomTo(1);
  }

  // What lies at x and y of the frame stays there. The frame's own scrolling pans.
  zoomTo(zoom, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const { frame, zoom: before } = this;
    this.zoom = Math.min(Math.max(zoom, 1), MOST_ZOOM);
    const [left, top] = [[frame.scrollLeft, x], [frame.scrollTop, y]].map(([scrolled, at]) => ((scrolled + at) * this.zoom) / before - at);
    const picture = this.slides[this.index].draw(this.zoom);
    picture.style.width = picture.style.height = `${100 * this.zoom}%`;
    frame.replaceChildren(picture);
    frame.scrollTo(left, top);
  }
}
