// The worst images and the suspect labels. A box's level is the highest slider step at which it is still kept.
// A detection's row is [x1, y1, x2, y2, class, kind, level], a label's [x1, y1, x2, y2, class, level],
// and a count's [class, kind, level, count].
const KINDS = {
  hit: ["Correct", "#40c057"],
  class: ["Wrong class", "#cc5de8"],
  location: ["Bad fit", "#ff922b"],
  both: ["Class and fit", "#f06595"],
  duplicate: ["Duplicate", "#22b8cf"],
  background: ["Background", "#fa5252"],
  missed: ["Missed", "#fcc419"],
};
const PAGE_OF_IMAGES = 9;
const PAGE_OF_SUSPECTS = 12;

function annotatedImage(entry, ...shapes) {
  const [width, height] = entry.size;
  const image = svg("image", { href: entry.jpeg, width, height, preserveAspectRatio: "none" });
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" }, image, ...shapes);
}

function rectangle([left, top, right, bottom], stroke, attributes, title) {
  const shape = { x: left, y: top, width: Math.max(right - left, 1), height: Math.max(bottom - top, 1) };
  return svg("rect", { ...shape, stroke, "stroke-width": 2, ...attributes }, title && svg("title", {}, title));
}

// `lines` are an object's shape, each as x and y in turn. One point alone is a dot. With none, it is the box.
function outline(box, lines, dotRadius, stroke, attributes, title) {
  if (!lines?.length) return rectangle(box, stroke, attributes, title);
  const circle = ([x, y]) => `M${x - dotRadius} ${y}a${dotRadius} ${dotRadius} 0 1 0 0 -0.01`;
  const d = lines.map(line => (line.length === 2 ? circle(line) : `M${line.join(" ")}`)).join("");
  return svg("path", { d, stroke, "stroke-width": 2, ...attributes }, title && svg("title", {}, title));
}

function gallerySection(findings) {
  const { kinds, names } = findings;
  const slider = html("input", { id: "confidence", type: "range", min: 1, max: 99, value: findings.level });
  const value = html("output", { id: "threshold" });
  const classes = html("select", { id: "class" }, html("option", { value: -1 }, "all"),
    names.map((name, index) => html("option", { value: index }, name)));
  const buttons = kinds.map(kind => html("button", { "data-kind": kind }, dot(KINDS[kind][1]), `${KINDS[kind][0]} `, html("b")));
  const images = html("div", { id: "images", class: "grid" });
  const more = html("button", { id: "more" });
  let chosen = null;
  let limit = PAGE_OF_IMAGES;

  const ofClass = index => classes.value === "-1" || index === +classes.value;
  const counted = (kind, level) => (kind === "missed" ? level < +slider.value : level >= +slider.value);

  function boxesOf(entry) {
    const labels = entry.labels.map((row, index) => (
      { row, lines: entry.label_shapes[index], kind: counted("missed", row[5]) ? "missed" : "label" }));
    const found = entry.found.map((row, index) => ({ row, lines: entry.found_shapes[index], kind: kinds[row[5]], level: row[6] }))
      .filter(box => box.level >= +slider.value);
    return [...labels, ...found].filter(box => ofClass(box.row[4]));
  }

  function figure(entry, boxes, count) {
    const unit = Math.max(entry.size[0], (entry.size[1] * 4) / 3) / 36;
    const shown = boxes.filter(box => !chosen || box.kind === chosen || box.kind === "label" || box.kind === "missed");
    const faint = box => box.kind === "label" || (chosen && box.kind !== chosen);
    const caption = box => names[box.row[4]].slice(0, 24) + (box.level == null ? "" : ` ${(box.level / 100).toFixed(2)}`);
    const shapes = shown.map(box => outline(box.row, box.lines, unit / 5, faint(box) ? "#fff" : KINDS[box.kind][1], {
      "data-kind": faint(box) ? "label" : box.kind,
      "stroke-width": faint(box) ? 1 : box.kind === "hit" ? 1.2 : 2,
      "stroke-dasharray": box.level == null ? "4 3" : "none",
    }, `${caption(box)}: ${box.kind === "label" ? "label" : KINDS[box.kind][0].toLowerCase()}`));
    const captions = shown.filter(box => !faint(box) && box.kind !== "hit").map(box => svg("text", {
      x: box.row[0], y: Math.max(box.row[1] - unit / 4, unit), "font-size": unit, "stroke-width": unit / 6, fill: KINDS[box.kind][1],
    }, caption(box)));
    const noun = chosen ? KINDS[chosen][0].toLowerCase() : `error${count === 1 ? "" : "s"}`;
    const node = html("figure", { class: "card" }, annotatedImage(entry, shapes, captions.length <= 8 ? captions : []),
      html("figcaption", {}, html("b", {}, `${count} ${noun}`), entry.partial && ` (only its first boxes are here)`,
        html("span", { class: "soft", title: entry.name }, entry.name)));
    node.firstChild.onclick = () => node.classList.toggle("wide");
    return node;
  }

  function update() {
    value.textContent = (slider.value / 100).toFixed(2);
    buttons.forEach((button, index) => {
      const rows = findings.counts.filter(row => row[1] === index && ofClass(row[0]) && counted(kinds[index], row[2]));
      button.lastChild.textContent = whole(rows.reduce((sum, row) => sum + row[3], 0));
      button.setAttribute("aria-pressed", kinds[index] === chosen);
    });
    const entries = findings.gallery.map(entry => {
      const boxes = boxesOf(entry);
      return [entry, boxes, boxes.filter(box => (chosen ? box.kind === chosen : !["hit", "label"].includes(box.kind))).length];
    }).filter(([, , count]) => count).sort(([, , a], [, , b]) => b - a);
    images.replaceChildren(...entries.slice(0, limit).map(([entry, boxes, count]) => figure(entry, boxes, count)));
    if (!entries.length) images.append(note("No image here has any."));
    more.hidden = entries.length <= limit;
    more.textContent = `Show all ${entries.length}`;
  }

  slider.oninput = classes.onchange = update;
  buttons.forEach((button, index) => (button.onclick = () => { chosen = chosen === kinds[index] ? null : kinds[index]; update(); }));
  more.onclick = () => { limit = Infinity; update(); };
  update();
  return html("section", {}, html("h2", {}, "The worst images"),
    note(`The counts are over all ${whole(findings.metrics.images)} images, of which ${findings.gallery.length} are shown. ` +
      "Press a count to see only that kind, and an image to enlarge it. Labels are dashed. errors.csv lists every error."),
    html("div", { id: "controls", class: "card" },
      html("div", {}, html("label", {}, "Confidence", slider, value), html("label", {}, "Class ", classes)), html("div", {}, buttons)),
    images, more);
}

function suspectsSection({ suspects }) {
  const figures = suspects.map((suspect, index) => {
    const text = {
      unlabelled: ["No label", `The model sees ${suspect.found}`],
      class: ["Wrong class?", `Labelled ${suspect.label}, but it sees ${suspect.found}`],
      loose: ["Loose box?", `It draws ${suspect.found} differently`],
    }[suspect.fault];
    const shapes = suspect.boxes.map((box, number) =>
      outline(box, suspect.shapes[number], suspect.size[0] / 60, number ? "#fff" : "#ff922b", number ? { "stroke-dasharray": "4 3" } : {}));
    return html("figure", { class: "card" }, annotatedImage(suspect, shapes), html("figcaption", {},
      html("b", {}, `${index + 1}. ${text[0]}`), html("br"), `${text[1]} (${fixed(suspect.conf, 2)})`,
      html("span", { class: "soft", title: suspect.name }, suspect.name)));
  });
  const list = html("div", { id: "suspects", class: "grid" }, figures.slice(0, PAGE_OF_SUSPECTS));
  const more = html("button", {}, `Show all ${figures.length}`);
  more.onclick = () => { list.append(...figures); more.remove(); };
  return figures.length > 0 && html("section", {}, html("h2", {}, "Labels to check"),
    note("Where the model disagrees with a label, the likeliest faults first. Either may be wrong. " +
      "Its box is orange, and the label is dashed. suspects.csv has more."),
    list, figures.length > PAGE_OF_SUSPECTS && more);
}
