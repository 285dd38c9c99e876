// The suspect labels.
const PAGE_OF_SUSPECTS = 12;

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

// The model's shape and the label's. `unit` is the height of a caption.
function suspectMarks({ found, label }, unit, foundWidth) {
  const drawn = (one, color, attributes) => one && outline(pixels(one.box), one.shape, color, attributes);
  return [drawn(found, ORANGE, { "stroke-width": foundWidth }), drawn(label, "#fff", { "stroke-dasharray": "6 4" }), ...pointMarks(pointPairs(found?.shape, label?.shape), unit)];
}

function suspectPicture(suspect, picture, view) {
  const [left, top, right, bottom] = picture.window;
  return svg("svg", { viewBox: [view[0], view[1], ...sidesOf(view)].join(" "), role: "img", "aria-label": picture.image },
    svg("image", { href: picture.jpeg, x: left, y: top, width: right - left, height: bottom - top, preserveAspectRatio: "none" }),
    suspectMarks(suspect, Math.max(...sidesOf(view)) / 16, 2));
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
  addEventListener("storage", () => { decisions.load(); showDecisions(); reviewer.refresh(); });  // from another tab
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
