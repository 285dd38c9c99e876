// One camera on the page: its picture, the regions that are drawn on it, and their totals.
"use strict";

const ARROW_PIXELS = 34, HANDLE_PIXELS = 7;
const HINTS = { line: "Click its two ends.", zone: "Click its corners in order, then the first again." };

function svgElement(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function totalsText(figures) {
  if (!figures) return "not counted yet";
  if (figures.kind === "line") return `${figures.in} in, ${figures.out} out`;
  return `${figures.entries} entered, ${figures.occupancy} inside`;
}

class CameraView {
  // `camera` is {name, is_named, size, regions}. `onChange` is called after each change to its regions.
  constructor(camera, onChange) {
    this.camera = camera;
    this.onChange = onChange;
    this.draft = null;  // the region that is being drawn
    this.dragged = null;  // a region, and the index of its point
    this.counts = {};
    this.element = document.getElementById("camera").content.firstElementChild.cloneNode(true);
    this.part("h2").textContent = camera.name;
    this.part(".add-line").onclick = () => this.setDraft({ kind: "line", points: [] });
    this.part(".add-zone").onclick = () => this.setDraft({ kind: "zone", points: [] });
    this.part(".cancel").onclick = () => this.setDraft(null);
    this.part(".done").onclick = () => this.finishDraft();
    const svg = this.part("svg");
    svg.onclick = event => this.addPoint(event);
    svg.onpointermove = event => this.drag(event);
    svg.onlostpointercapture = () => { this.dragged = null; };
    new ResizeObserver(() => this.drawRegions()).observe(svg);
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  showPicture(blob) {
    const image = this.part("img"), old = image.src;
    image.src = URL.createObjectURL(blob);
    URL.revokeObjectURL(old);
  }

  showCounts({ state, last_frame }, counts = {}) {
    const since = last_frame ? ` since ${new Date(last_frame).toLocaleString()}` : "";
    this.part(".state").textContent = state === "down" ? `no picture${since}` : state;
    this.part(".state").className = `state ${state}`;
    this.counts = counts;
    this.fillTotals();
  }

  // A region that was moved or renamed is no longer the one that the server counts.
  fillTotals() {
    this.part("tbody").querySelectorAll(".totals").forEach((cell, index) => {
      const region = this.camera.regions[index];
      const isCounted = !region.isEdited && Object.hasOwn(this.counts, region.name);
      cell.textContent = totalsText(isCounted && this.counts[region.name]);
    });
  }

  edited(region) {
    region.isEdited = true;
    this.onChange();
  }

  setDraft(draft) {
    this.draft = draft;
    this.part("svg").classList.toggle("drawing", Boolean(draft));
    this.part(".hint").textContent = draft ? HINTS[draft.kind] : "";
    this.part(".cancel").hidden = !draft;
    this.part(".done").hidden = !draft || draft.points.length < FEWEST_POINTS.zone;
    this.drawRegions();
  }

  finishDraft() {
    const { draft, camera } = this;
    if (!draft || draft.points.length < FEWEST_POINTS[draft.kind]) return;
    camera.regions.push({ ...draft, name: freeName(draft.kind, camera.regions) });
    this.setDraft(null);
    this.edited(camera.regions.at(-1));
  }

  pointAt(event) {
    const box = this.part("svg").getBoundingClientRect();
    const share = (offset, length) => rounded(Math.min(Math.max(offset / length, 0), 1));
    return [share(event.clientX - box.left, box.width), share(event.clientY - box.top, box.height)];
  }

  onScreen(region) {
    const box = this.part("svg").getBoundingClientRect();
    const [width, height] = frameFor(region, this.camera.size);
    return region.points.map(([x, y]) => [x * box.width / width, y * box.height / height]);
  }

  addPoint(event) {
    const draft = this.draft;
    if (!draft) return;
    const point = this.pointAt(event), [[x, y]] = this.onScreen({ points: [point] });
    const isOnACorner = this.onScreen(draft).some(([u, v]) => Math.hypot(u - x, v - y) <= 1.5 * HANDLE_PIXELS);
    if (!isOnACorner) draft.points.push(point);
    this.setDraft(draft);
    if (isOnACorner || draft.kind === "line") this.finishDraft();
  }

  drag(event) {
    if (!this.dragged) return;
    const [region, index] = this.dragged, [width, height] = frameFor(region, this.camera.size);
    const [x, y] = this.pointAt(event), inUnits = (share, side) => side === 1 ? share : Math.round(share * side);
    region.points[index] = [inUnits(x, width), inUnits(y, height)];
    this.edited(region);
  }

  drawRegions() {
    const shown = this.camera.regions.filter(region => this.camera.size || !hasPixels(region));
    const shapes = [...shown, ...(this.draft ? [this.draft] : [])].flatMap(region => this.shapesOf(region));
    this.part("svg").replaceChildren(...shapes);
  }

  shapesOf(region) {
    const points = this.onScreen(region), isDraft = region === this.draft;
    const outline = svgElement(region.kind === "zone" && !isDraft ? "polygon" : "polyline", { points: points.join(" ") });
    const handles = points.map(([cx, cy], index) => {
      const handle = svgElement("circle", { cx, cy, r: HANDLE_PIXELS });
      handle.onpointerdown = event => {
        this.dragged = [region, index];
        this.part("svg").setPointerCapture(event.pointerId);
      };
      return handle;
    });
    if (isDraft) return [outline, ...handles];
    const [x, y] = [0, 1].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
    const name = svgElement("text", { x, y: y - 10, "text-anchor": "middle" }, region.name);
    return [outline, ...(region.kind === "line" ? arrowOf(points, x, y) : []), name, ...handles];
  }

  listRegions() {
    const body = this.part("tbody");
    // While a name is being typed, its row must stay as it is.
    if (!body.querySelector("input:focus") || body.rows.length !== this.camera.regions.length) {
      body.replaceChildren(...this.camera.regions.map(region => this.rowOf(region)));
    }
    this.fillTotals();
  }

  rowOf(region) {
    const row = document.createElement("tr"), regions = this.camera.regions;
    const name = Object.assign(document.createElement("input"), { value: region.name, ariaLabel: `The ${region.kind}'s name` });
    name.oninput = () => { region.name = name.value.trim(); this.edited(region); };
    const button = (textContent, change) =>
      Object.assign(document.createElement("button"), { textContent, onclick: () => { change(); this.edited(region); } });
    row.insertCell().append(name);
    row.insertCell().className = "totals";
    const flip = region.kind === "line" ? [button("Flip", () => region.points.reverse()), " "] : [];
    row.insertCell().append(...flip, button("Remove", () => regions.splice(regions.indexOf(region), 1)));
    return row;
  }
}

// From a line's middle, the way that counts as "in": to the right, going from its first point to its second.
function arrowOf([[x1, y1], [x2, y2]], x, y) {
  const length = Math.hypot(x2 - x1, y2 - y1) || 1, run = (x2 - x1) / length, rise = (y2 - y1) / length;
  const at = (across, along) => [x - rise * across + run * along, y + run * across + rise * along];
  const tip = at(ARROW_PIXELS, 0), [textX, textY] = at(ARROW_PIXELS + 14, 0);
  return [
    svgElement("polyline", { points: [at(0, 0), tip, at(ARROW_PIXELS - 10, 7), tip, at(ARROW_PIXELS - 10, -7)].join(" ") }),
    svgElement("text", { x: textX, y: textY + 5, "text-anchor": "middle" }, "in"),
  ];
}
