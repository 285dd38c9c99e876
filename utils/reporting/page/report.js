// The page, from top to bottom.
// Each is the lowest mAP50-95 for its word. The steps lie around those of published detectors on COCO.
const GRADES = [[0.6, "very good"], [0.4, "good"], [0.25, "fair"], [0.1, "weak"], [0, "not usable yet"]];

function summary(tally) {
  const { metrics, interval, steps, box_map: boxMap } = tally.findings;
  const figure = (id, name, meaning, value) => html("div", {}, html("b", { id }, value), html("strong", {}, name), note(meaning));
  const grade = GRADES.find(([lowest]) => +fixed(metrics.map50_95) >= lowest)[1];
  const plain = html("span", { id: "plain" });
  const figures = [
    figure("map", "mAP50-95", `How many objects it finds, how few false ones, and how well its ${words.shapes} fit, from 0 to 1. It is a mean over the classes.`, fixed(metrics.map50_95)),
    figure("map50", "mAP50", `The same, where any ${words.one} counts that ${words.fits}.`, fixed(metrics.map50)),
    figure("precision", "Precision", `The share of its ${words.many} that are right, at the thresholds below.`),
    figure("recall", "Recall", "The share of the objects that it gets right, at those thresholds."),
    boxMap !== null && figure("box-map", "Upright boxes alone", `Their mAP50-95, whatever the ${words.shapes}.`, fixed(boxMap)),
  ];
  tally.watch(() => {
    const { hit, objects, boxes } = tally.totals();
    plain.textContent = boxes
      ? `It gets ${whole(hit)} of the ${whole(objects)} objects right, and ${whole(boxes - hit)} of its ${whole(boxes)} ${words.many} are wrong.`
      : `At this threshold, it finds none of the ${whole(objects)} objects.`;
    figures[2].firstChild.textContent = percent(hit / boxes);
    figures[3].firstChild.textContent = percent(hit / objects);
  });
  const yardstick = "The yardstick is mAP50-95: weak from 0.1, fair from 0.25, good from 0.4 and very good from 0.6." +
    (boxMap === null ? " On COCO's everyday photos, published detectors score from 0.26 (YOLOX-Nano) to 0.51 (YOLOX-X)." : "");
  return [
    html("div", { class: "card", id: "summary" },
      html("p", { class: "lead" }, html("b", {}, interval ? `This model is ${grade}. ` : "Too few images to tell how good this model is. "), plain),
      html("div", { class: "grid figures" }, figures),
      interval && note(`${yardstick} Other images like these ${whole(metrics.images)} would give this one ${fixed(interval[0])} to ${fixed(interval[1])}, 95 times in 100.`)),
    notes(),
    data.ranking && ranking(data.ranking),
    data.comparison && comparison(data.comparison),
    html("h2", {}, "What to do next"),
    html("div", { class: "grid", id: "steps" }, steps.map((step, index) => html("div", { class: "card step", "data-key": step.key },
      html("h3", {}, `${index + 1}. ${step.title}`), html("p", {}, step.text), commandBox(step.command)))),
  ];
}

// What was done to the data or the scores.
function notes() {
  return data.notes.length > 0 && html("ul", { id: "notes", class: "card" }, data.notes.map(text => html("li", {}, text)));
}

const signed = value => (value < 0 ? "" : "+") + fixed(value);
const signedRange = interval => interval.map(signed).join(" to ");

function ranking(rows) {
  const against = ({ difference, interval, verdict }) => `${signed(difference)}${interval ? ` (${signedRange(interval)})` : ""}: ${verdict}`;
  return html("section", { id: "ranking" }, html("h2", {}, "The ranking"),
    card("All are scored on the same images", table(["Weights", "mAP50-95", "mAP50", "ms per image", "Against the best (95% interval)"],
      rows.map(row => [`${row.rank}. ${row.weights}`, fixed(row.map50_95), fixed(row.map50), fixed(row.ms, 1), row.rank > 1 ? against(row) : ""]))));
}

function comparison({ a, b, difference, interval, verdict, images }) {
  return html("section", { id: "comparison" },
    html("h2", {}, { better: "B is better than A", worse: "B is worse than A" }[verdict] || (interval ? "A and B do not clearly differ" : "Too few images to tell A from B")),
    note(`A is ${a}, and B is ${b}, which the rest of this page is about.`),
    card(`mAP50-95 changes by ${signed(difference)}${interval ? ` (95% interval: ${signedRange(interval)})` : ""}`,
      table(["Where they differ most", "Errors of A", "Errors of B"],
        images.map(row => [row.image.split(/[\\/]/).at(-1), row.errors_a, row.errors_b]))));
}

function matrixTable({ titles, counts }) {
  const totals = titles.map((_, column) => counts.reduce((sum, row) => sum + row[column], 0));
  const cell = (count, row, column) => {
    const color = row === column ? "47,158,68" : "232,89,12";
    return html("td", { style: `background:rgba(${color},${count ? 0.08 + (0.6 * count) / totals[column] : 0})` }, count ? whole(count) : "");
  };
  return table(["", ...titles], counts.map((cells, row) => [titles[row], ...cells.map((count, column) => cell(count, row, column))]), { id: "matrix" });
}

function pointsCard(points) {
  const most = Math.max(...points.map(point => point.of_size ?? 0), 1e-9);
  const row = ({ name, count, pixels, of_size: ofSize, close, swaps, taken_for: other }, number) => [
    [dot(pointColor(number)), name], fixed(pixels, 1),
    [percent(ofSize), html("i", { style: `width:${(100 * (ofSize ?? 0)) / most}%;background:${pointColor(number)}` })],
    percent(close), whole(count), swaps ? `${points[other].name} (${whole(swaps)})` : "",
  ];
  return points.length > 0 && card("Each point's error",
    note("The median distance from the label, on the objects that it has a box for, whatever the threshold. A point is close if its own OKS is 0.5 or more."),
    table(["Point", "Pixels", "Of the object's size", "Close", "Objects", "Taken for"], points.map(row), { id: "points" }));
}

function errorsSection(tally) {
  const { costs, metrics, curves } = tally.findings;
  const sizes = { small: "Under 32 px", medium: "32 to 96 px", large: "Over 96 px" };
  const [matrix, why] = [html("div"), html("p", { class: "soft", id: "why" })];
  tally.watch(() => {
    const { missed, faint } = tally.totals();
    matrix.replaceChildren(matrixTable(tally.matrix()));
    why.textContent = `Of the ${whole(missed)} objects that are ${words.missed.toLowerCase()} now, ${whole(faint)} have a ${words.one} below the threshold that fits, ` +
      "and mAP counts those too.";
  });
  const kindTitle = kind => (kind === "missed"
    ? ["Never seen", html("small", {}, `an object with no ${words.one} of its own, even a faint one or one that fits badly`)]
    : [KINDS[kind][0], html("small", {}, KINDS[kind][2])]);
  return [
    html("h2", {}, "Where the accuracy is lost"),
    grid(
      card("What each kind of error costs", note("The mAP50 that putting it right alone would gain."),
        bars(Object.entries(costs).map(([kind, cost]) => [kindTitle(kind), cost, fixed(cost), KINDS[kind][1]])), why),
      card("mAP50-95 by object size", note("Sizes are in the original images."),
        bars(Object.entries(sizes).map(([key, name]) => [name, metrics[`map_${key}`], fixed(metrics[`map_${key}`])]), 1)),
      card("Precision against recall", note("What the threshold can trade, for each class. The top right corner is perfect."), lineChart("Precision against recall",
        curves.map(curve => [curve.name, curve.precision.map((value, index) => [index / 100, value])]), "recall", 1))),
    pointsCard(tally.findings.points),
    card("What is taken for what", note(`A column has a class's objects, and a row its ${words.many}. The last row has the objects that none fits, ` +
      `and the last column the ${words.many} that fit no free object.`), matrix),
  ];
}

function accuracyCard() {
  const { points = [], images, of } = data.sample ?? {};
  const series = points.length
    ? [["mAP50-95", points.map(point => [point.epochs, point.map50_95])], ["mAP50", points.map(point => [point.epochs, point.map50])]]
    : epochSeries(data.scores, { "mAP50-95": "metrics/mAP_0.5:0.95", mAP50: "metrics/mAP_0.5" });
  const ofSample = points.length && images < of
    ? ` To save time, this curve is of ${whole(images)} of the ${whole(of)} val images, so its end may differ from the score above.` : "";
  return series[0][1].length > 0 && html("div", { class: "card", id: "accuracy" }, html("h3", {}, "Accuracy"),
    note(`On the val images.${ofSample}`), lineChart("Accuracy", series, "epochs done"));
}

function epochSeries(rows, columns) {
  return Object.entries(columns).map(([name, key]) => [name, rows.filter(row => row[key] != null).map(row => [row.epoch + 1, row[key]])]);
}

function runSection() {
  const total = Object.values(data.times).reduce((sum, value) => sum + value, 0);
  const items = value => (Array.isArray(value) ? value : Object.entries(value).map(pair => pair.join(": ")));
  const text = value => (value instanceof Object ? items(value).join(", ") : String(value ?? "")) || "–";
  return [
    html("h2", {}, "The run"),
    grid(
      accuracyCard(),
      data.losses.length > 0 && card("Training loss", note("How wrong it is on the images that it learns from: box is for the places, cls for the classes, and any others for the shapes. It should fall."),
        lineChart("Training loss", epochSeries(data.losses, data.loss_columns), "epochs done")),
      card("Where the time went", note(`${fixed(total, 1)} ${data.unit}, with ${data.device}.`),
        bars(Object.entries(data.times).map(([name, value]) => [name, value, `${fixed(value, 1)} (${percent(value / (total || 1))})`])))),
    html("details", { class: "card" }, html("summary", {}, "Settings"),
      html("dl", {}, Object.entries(data.settings).map(([key, value]) => [html("dt", {}, key), html("dd", {}, text(value))]))),
  ];
}

const tally = data.findings && new Tally(data.findings);
document.title = `${data.title}: Lookonce report`;
fill(document.querySelector("main"), {}, [
  html("h1", {}, `Lookonce report: ${data.title}`),
  html("p", { class: "soft", id: "status" }, data.status),
  tally
    ? [summary(tally), thresholdsSection(tally), errorsSection(tally), gallerySection(tally), suspectsSection(data.findings)]
    : [html("p", { class: "card" }, "The findings appear after a validation."), notes()],
  runSection(),
]);
