// The worst images. A detection's row is [x1, y1, x2, y2, class, kind, level, and the class and row of the label that it is on].
// A label's is [x1, y1, x2, y2], and then what Tally.fate takes.
const PAGE_OF_IMAGES = 9;

function gallerySection(tally) {
  const { kinds, names, gallery, metrics, points } = tally.findings;
  const classes = html("select", { id: "class" }, html("option", { value: ALL }, "all"),
    names.map((name, index) => html("option", { value: index }, name)));
  const buttons = Object.entries(KINDS).map(([kind, [title, color, meaning]]) =>
    html("button", { "data-kind": kind, title: meaning }, dot(color), `${title} `, html("b")));
  const sums = html("p", { class: "soft", id: "sums" });
  const images = html("div", { id: "images", class: "grid" });
  const more = html("button", { id: "more" });
  const viewer = new Viewer();
  let chosen = null;
  let limit = PAGE_OF_IMAGES;

  const short = index => names[index].slice(0, 24);
  const isError = box => (chosen ? box.kind === chosen : !["hit", "label"].includes(box.kind));

  function boxesOf(entry) {
    const labels = entry.labels.map((row, index) => {
      const [kind, other] = tally.fate(row.slice(4));
      const text = kind === "confused" ? `${short(row[4])}, taken for ${short(other)}` : short(row[4]);
      return { row, index, lines: entry.label_shapes[index], kind: kind === "hit" ? "label" : kind, text, isLabel: true };
    });
    const found = entry.found.map((row, index) => {
      const truth = row[7] >= 0 && row[7] !== row[4] ? `, is ${short(row[7])}` : "";
      const lines = entry.found_shapes[index];
      const pairs = pointPairs(lines, entry.label_shapes[row[8]]);
      return { row, lines, pairs, kind: kinds[row[5]], text: `${short(row[4])} ${confidence(row[6])}${truth}` };
    }).filter(box => box.row[6] >= tally.threshold(box.row[4]));
    for (const label of labels) label.pairs = pointPairs(null, label.lines);
    return [...labels, ...found].filter(box => +classes.value === ALL || box.row[4] === +classes.value);
  }

  // A small picture has room for a few captions. The large one lists every error below it.
  function picture(entry, boxes, letters, mostCaptions) {
    const [width, height] = entry.size;
    const unit = Math.max(width, (height * 4) / 3) / letters;
    const shown = boxes.filter(box => !chosen || box.kind === chosen || box.isLabel);
    const isFaint = box => box.kind === "label" || (chosen && box.kind !== chosen);
    const shapes = shown.map(box => outline(box.row, box.lines, isFaint(box) ? "#fff" : KINDS[box.kind][1], {
      "data-kind": isFaint(box) ? "label" : box.kind,
      "stroke-width": isFaint(box) ? 1 : box.kind === "hit" ? 1.2 : 2,
      "stroke-dasharray": box.isLabel ? "4 3" : "none",
    }, box.text));
    // Among all classes, a wrong box's caption says all that its object's would.
    const isRepeated = box => box.kind === "confused" && !chosen && +classes.value === ALL;
    const texts = shown.filter(box => isError(box) && !isRepeated(box)).sort((a, b) => !!a.isLabel - !!b.isLabel)
      .slice(0, mostCaptions).map(box => [box.row, box.text, KINDS[box.kind][1]]);
    // A label's points come with the detection that is on it, if that is shown.
    const paired = new Set(shown.filter(box => !box.isLabel && box.lines).map(box => box.row[8]));
    const pairs = shown.filter(box => !box.isLabel || !paired.has(box.index)).flatMap(box => box.pairs);
    const named = pairs.length <= (mostCaptions ?? letters) ? pointNames(pairs, unit) : [];
    return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": entry.name },
      svg("image", { href: entry.jpeg, width, height, preserveAspectRatio: "none" }), shapes, pointMarks(pairs, unit),
      captions([...texts, ...named], [0, 0, width, height], unit));
  }

  function slide(entry, boxes) {
    const errors = box => box.pairs.filter(pair => pair.label && pair.point).map(({ name, error }) => `${name} ${fixed(error, 0)} px`).join(", ");
    const item = box => html("li", {}, dot(KINDS[box.kind][1]), `${KINDS[box.kind][0]}: ${box.text}`, errors(box) && `. Off by: ${errors(box)}`);
    return {
      title: entry.name,
      draw: zoom => picture(entry, boxes, zoom * (innerWidth < 600 ? 36 : 70)),
      details: () => html("ul", {}, boxes.filter(isError).map(item)),
    };
  }

  function figure(entry, boxes, open) {
    const counts = Object.keys(KINDS).map(kind => [kind, boxes.filter(box => isError(box) && box.kind === kind).length]);
    const button = html("button", { class: "picture", "aria-label": `Open ${entry.name}` }, picture(entry, boxes, 36, 6));
    button.onclick = open;
    return html("figure", { class: "card" }, button, html("figcaption", {},
      counts.filter(([, count]) => count).map(([kind, count]) => `${KINDS[kind][0]}: ${count}`).join(". "),
      entry.partial && " (not all are drawn)", html("span", { class: "soft" }, entry.name)));
  }

  function update() {
    const totals = tally.totals(+classes.value);
    for (const button of buttons) {
      button.lastChild.textContent = whole(totals[button.dataset.kind]);
      button.setAttribute("aria-pressed", button.dataset.kind === chosen);
    }
    sums.textContent = `The ${whole(totals.objects)} objects are correct, taken for another or ${words.missed.toLowerCase()}. The ${whole(totals.boxes)} ${words.many} are ` +
      `correct, or of the last five kinds.${chosen ? ` ${KINDS[chosen][0]}: ${KINDS[chosen][2]}.` : " Press a kind for its meaning and its pictures."}`;
    const entries = gallery.map(entry => [entry, boxesOf(entry)]).map(([entry, boxes]) => [entry, boxes, boxes.filter(isError).length])
      .filter(([, , count]) => count).sort(([, , a], [, , b]) => b - a);
    const open = index => viewer.open(entries.map(([entry, boxes]) => slide(entry, boxes)), index);
    images.replaceChildren(...entries.slice(0, limit).map(([entry, boxes], index) => figure(entry, boxes, () => open(index))));
    if (!entries.length) images.append(note("No image here has any."));
    more.hidden = entries.length <= limit;
    more.textContent = `Show all ${entries.length}`;
  }

  // A shorter gallery would slide away from under the controls, which stay at the top.
  function keepInView() {
    const top = images.getBoundingClientRect().top - controls.offsetHeight - 14;
    if (top < 0) scrollBy(0, top);
  }

  const refilter = () => { update(); keepInView(); };
  const controls = html("div", { id: "controls", class: "card" },
    html("div", { class: "row" }, sharedSlider(tally, "gallery-confidence"), html("label", {}, "Class ", classes)), html("div", { class: "row kinds" }, buttons));
  classes.onchange = refilter;
  controls.oninput = keepInView;  // after the slider's own handler
  for (const button of buttons) button.onclick = () => { chosen = chosen === button.dataset.kind ? null : button.dataset.kind; refilter(); };
  more.onclick = () => { limit = Infinity; update(); };
  tally.watch(update);
  return html("section", {}, html("h2", {}, "The worst images"),
    note(`The counts are over all ${whole(metrics.images)} images, of which ${gallery.length} are here. Labels are dashed. ` +
      `${points.length ? "A ring is a labelled point, and a dot the model's. " : ""}Press a picture to open it.`),
    sums, controls, images, more, viewer.dialog);
}
