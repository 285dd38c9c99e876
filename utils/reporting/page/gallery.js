// The worst images. A detection's row is [x1, y1, x2, y2, class, kind, level, the class of the label that it is on].
// A label's is [x1, y1, x2, y2], and then what Tally.fate takes.
const PAGE_OF_IMAGES = 9;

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

// Each item is [box, text, colour]. A caption takes the first place by its box that is free and in view, if any is.
function captions(items, [viewLeft, viewTop, viewRight, viewBottom], unit) {
  const taken = [];
  return items.flatMap(([[left, top, , bottom], text, fill]) => {
    const width = 0.6 * unit * text.length;
    const x = Math.max(Math.min(left, viewRight - width), viewLeft);
    const isFree = y => y - unit >= viewTop && y <= viewBottom &&
      taken.every(([otherX, otherY, otherWidth]) => Math.abs(y - otherY) > 1.2 * unit || x > otherX + otherWidth || otherX > x + width);
    const y = [top - unit / 4, bottom + unit, top + unit, bottom - unit / 4, top - 1.5 * unit, bottom + 2.3 * unit].find(isFree);
    if (y === undefined) return [];
    taken.push([x, y, width]);
    return [svg("text", { x, y, fill, textLength: width, "font-size": unit, "stroke-width": unit / 6 }, text)];
  });
}

function gallerySection(tally) {
  const { kinds, names, gallery, metrics } = tally.findings;
  const classes = html("select", { id: "class" }, html("option", { value: ALL }, "all"),
    names.map((name, index) => html("option", { value: index }, name)));
  const buttons = Object.entries(KINDS).map(([kind, [title, color, meaning]]) =>
    html("button", { "data-kind": kind, title: meaning }, dot(color), `${title} `, html("b")));
  const sums = html("p", { class: "soft", id: "sums" });
  const images = html("div", { id: "images", class: "grid" });
  const more = html("button", { id: "more" });
  const viewer = html("dialog", { id: "viewer", "aria-label": "The picture, large" });
  let chosen = null;
  let limit = PAGE_OF_IMAGES;

  const short = index => names[index].slice(0, 24);
  const isError = box => (chosen ? box.kind === chosen : !["hit", "label"].includes(box.kind));

  function boxesOf(entry) {
    const labels = entry.labels.map((row, index) => {
      const [kind, other] = tally.fate(row.slice(4));
      const text = kind === "confused" ? `${short(row[4])}, taken for ${short(other)}` : short(row[4]);
      return { row, lines: entry.label_shapes[index], kind: kind === "hit" ? "label" : kind, text, isLabel: true };
    });
    const found = entry.found.map((row, index) => {
      const truth = row[7] >= 0 && row[7] !== row[4] ? `, is ${short(row[7])}` : "";
      return { row, lines: entry.found_shapes[index], kind: kinds[row[5]], text: `${short(row[4])} ${confidence(row[6])}${truth}` };
    }).filter(box => box.row[6] >= tally.threshold(box.row[4]));
    return [...labels, ...found].filter(box => +classes.value === ALL || box.row[4] === +classes.value);
  }

  // A small picture has room for a few captions. The large one lists every error below it.
  function picture(entry, boxes, letters, mostCaptions) {
    const [width, height] = entry.size;
    const unit = Math.max(width, (height * 4) / 3) / letters;
    const shown = boxes.filter(box => !chosen || box.kind === chosen || box.isLabel);
    const isFaint = box => box.kind === "label" || (chosen && box.kind !== chosen);
    const shapes = shown.map(box => outline(box.row, box.lines, unit / 5, isFaint(box) ? "#fff" : KINDS[box.kind][1], {
      "data-kind": isFaint(box) ? "label" : box.kind,
      "stroke-width": isFaint(box) ? 1 : box.kind === "hit" ? 1.2 : 2,
      "stroke-dasharray": box.isLabel ? "4 3" : "none",
    }, box.text));
    // Among all classes, a wrong box's caption says all that its object's would.
    const isRepeated = box => box.kind === "confused" && !chosen && +classes.value === ALL;
    const texts = shown.filter(box => isError(box) && !isRepeated(box)).sort((a, b) => !!a.isLabel - !!b.isLabel)
      .slice(0, mostCaptions).map(box => [box.row, box.text, KINDS[box.kind][1]]);
    return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": entry.name },
      svg("image", { href: entry.jpeg, width, height, preserveAspectRatio: "none" }), shapes, captions(texts, [0, 0, width, height], unit));
  }

  function open(entry, boxes) {
    const close = html("button", {}, "Close");
    close.onclick = () => viewer.close();
    viewer.replaceChildren(html("div", { class: "row" }, html("h3", {}, entry.name), close), picture(entry, boxes, innerWidth < 600 ? 36 : 70),
      html("ul", {}, boxes.filter(isError).map(box => html("li", {}, dot(KINDS[box.kind][1]), `${KINDS[box.kind][0]}: ${box.text}`))));
    viewer.showModal();
  }

  function figure(entry, boxes) {
    const counts = Object.keys(KINDS).map(kind => [kind, boxes.filter(box => isError(box) && box.kind === kind).length]);
    const button = html("button", { class: "picture", "aria-label": `Open ${entry.name}` }, picture(entry, boxes, 36, 6));
    button.onclick = () => open(entry, boxes);
    return html("figure", { class: "card" }, button, html("figcaption", {},
      counts.filter(([, count]) => count).map(([kind, count]) => `${count} ${KINDS[kind][0].toLowerCase()}`).join(", "),
      entry.partial && " (only its first boxes are here)", html("span", { class: "soft" }, entry.name)));
  }

  function update() {
    const totals = tally.totals(+classes.value);
    for (const button of buttons) {
      button.lastChild.textContent = whole(totals[button.dataset.kind]);
      button.setAttribute("aria-pressed", button.dataset.kind === chosen);
    }
    sums.textContent = `The ${whole(totals.objects)} objects are correct, taken for another or missed. The ${whole(totals.boxes)} boxes are ` +
      `correct, or of the last five kinds.${chosen ? ` ${KINDS[chosen][0]}: ${KINDS[chosen][2]}.` : " Press a kind for its meaning and its pictures."}`;
    const entries = gallery.map(entry => [entry, boxesOf(entry)]).map(([entry, boxes]) => [entry, boxes, boxes.filter(isError).length])
      .filter(([, , count]) => count).sort(([, , a], [, , b]) => b - a);
    images.replaceChildren(...entries.slice(0, limit).map(([entry, boxes]) => figure(entry, boxes)));
    if (!entries.length) images.append(note("No image here has any."));
    more.hidden = entries.length <= limit;
    more.textContent = `Show all ${entries.length}`;
  }

  // A shorter gallery would slide away from under the controls, which stay at the top.
  function refilter() {
    update();
    const overshoot = controls.getBoundingClientRect().bottom - images.getBoundingClientRect().top;
    if (overshoot > 0) scrollBy(0, images.getBoundingClientRect().top - controls.offsetHeight - 14);
  }

  const controls = html("div", { id: "controls", class: "card" },
    html("div", { class: "row" }, sharedSlider(tally, "gallery-confidence"), html("label", {}, "Class ", classes)), html("div", { class: "row kinds" }, buttons));
  classes.onchange = refilter;
  for (const button of buttons) button.onclick = () => { chosen = chosen === button.dataset.kind ? null : button.dataset.kind; refilter(); };
  more.onclick = () => { limit = Infinity; update(); };
  viewer.onclick = event => event.target === viewer && viewer.close();
  tally.watch(update);
  return html("section", {}, html("h2", {}, "The worst images"),
    note(`The counts are over all ${whole(metrics.images)} images, of which ${gallery.length} are here. Labels are dashed. Press a picture to open it.`),
    sums, controls, images, more, viewer);
}
