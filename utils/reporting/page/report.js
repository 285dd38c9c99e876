// The page, from top to bottom.
const data = JSON.parse(document.getElementById("data").textContent);

const withFlags = text => text.split(/(--[a-z-]+(?: \d+| yolox_nano)?)/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

function summary({ metrics, interval, steps, level }) {
  const figure = (value, name) => html("div", {}, html("b", {}, value), html("span", { class: "soft" }, name));
  const plain = metrics.recall
    ? `For a typical class, the model finds ${percent(metrics.recall)} of the objects, and ${percent(metrics.precision)} of its boxes are right.`
    : "The model finds none of the objects yet.";
  return [
    html("div", { class: "card", id: "summary" },
      html("p", { class: "lead" }, `${plain} Its mAP50-95 is ${fixed(metrics.map50_95)}; other images like these ` +
        `${whole(metrics.images)} would give between ${fixed(interval[0])} and ${fixed(interval[1])}, 95 times in 100.`),
      html("div", { class: "grid figures" },
        figure(fixed(metrics.map50_95), "mAP50-95"), figure(fixed(metrics.map50), "mAP50"),
        figure(percent(metrics.precision), "precision"), figure(percent(metrics.recall), "recall"),
        figure(fixed(level / 100, 2), "best confidence"), figure(whole(metrics.boxes), "labelled objects"))),
    data.ranking && ranking(data.ranking),
    data.comparison && comparison(data.comparison),
    html("h2", {}, "What to do next"),
    html("div", { class: "grid", id: "steps" }, steps.map((step, index) =>
      html("div", { class: "card step", "data-key": step.key }, html("h3", {}, `${index + 1}. ${step.title}`), html("p", {}, withFlags(step.text))))),
  ];
}

const signed = value => (value < 0 ? "" : "+") + fixed(value);

function ranking(rows) {
  const against = ({ difference, interval, verdict }) => `${signed(difference)} (${signed(interval[0])} to ${signed(interval[1])}): ${verdict}`;
  return html("section", { id: "ranking" }, html("h2", {}, "The ranking"),
    card("All are scored on the same images", table(["Weights", "mAP50-95", "mAP50", "ms per image", "Against the best, in 95% of draws"],
      rows.map(row => [`${row.rank}. ${row.weights}`, fixed(row.map50_95), fixed(row.map50), fixed(row.ms, 1), row.rank > 1 ? against(row) : ""]))));
}

function comparison({ a, b, difference, interval, verdict, images }) {
  return html("section", { id: "comparison" },
    html("h2", {}, { better: "B is better than A", worse: "B is worse than A" }[verdict] || "A and B do not clearly differ"),
    note(`A is ${a}, and B is ${b}, which the rest of this page is about.`),
    card(`mAP50-95 changes by ${signed(difference)}: by ${signed(interval[0])} to ${signed(interval[1])} in 95% of draws of the images`,
      table(["Where they differ most", "Errors of A", "Errors of B"],
        images.map(row => [row.image.split(/[\\/]/).at(-1), row.errors_a, row.errors_b]))));
}

function errorsSection({ costs, metrics, curves, matrix, classes, names, level }) {
  const sizes = { small: "Under 32 px", medium: "32 to 96 px", large: "Over 96 px" };
  const totals = matrix.titles.map((_, column) => matrix.counts.reduce((sum, row) => sum + row[column], 0));
  const cell = (count, row, column) => {
    const share = count / (totals[column] || 1);
    const color = row === column ? "47,158,68" : "232,89,12";
    return html("td", { style: `background:rgba(${color},${count ? 0.08 + 0.6 * share : 0})` }, count ? whole(count) : "");
  };
  return [
    html("h2", {}, "Where the accuracy is lost"),
    grid(
      card("What each kind of error costs", note("The mAP50 that putting it right alone would gain."),
        bars(Object.entries(costs).map(([kind, cost]) => [KINDS[kind][0], cost, fixed(cost), KINDS[kind][1]]))),
      card("mAP50-95 by object size", note("Sizes are in the original images."),
        bars(Object.entries(sizes).map(([key, name]) => [name, metrics[`map_${key}`], fixed(metrics[`map_${key}`])]), 1)),
      card("Precision against recall", lineChart(
        curves.map(curve => [curve.name, curve.precision.map((value, index) => [index / 100, value])]), "recall", 1))),
    html("div", { class: "grid", style: "--column:480px" },
      card("Classes", note(`A class's threshold is what --conf auto uses.${classes.length < names.length ? " Only the commonest classes are listed." : ""}`),
        table(["Class", "Objects", "Precision", "Recall", "mAP50", "mAP50-95", "Threshold"], classes.map((row, index) => [
          names[index], whole(row.boxes), fixed(row.precision, 2), fixed(row.recall, 2), fixed(row.map50), fixed(row.map50_95),
          fixed(data.thresholds[index], 2),
        ]), { id: "classes" })),
      card("Confusion matrix", note(`Rows are what it predicts above confidence ${fixed(level / 100, 2)}, and columns what is labelled.`),
        table(["", ...matrix.titles], matrix.counts.map((counts, row) =>
          [matrix.titles[row], ...counts.map((count, column) => cell(count, row, column))]), { id: "matrix" }))),
  ];
}

function runSection() {
  const series = (rows, columns) => Object.entries(columns).map(([name, key]) =>
    [name, rows.filter(row => row[key] != null).map(row => [row.epoch, row[key]])]);
  const total = Object.values(data.times).reduce((sum, value) => sum + value, 0);
  const items = value => (Array.isArray(value) ? value : Object.entries(value).map(pair => pair.join(": ")));
  const text = value => (value instanceof Object ? items(value).join(", ") : String(value ?? "")) || "–";
  return [
    html("h2", {}, "The run"),
    grid(
      data.scores.length > 0 && card("Accuracy", lineChart(
        series(data.scores, { "mAP50-95": "metrics/mAP_0.5:0.95", mAP50: "metrics/mAP_0.5" }), "epoch")),
      data.losses.length > 0 && card("Training loss", lineChart(
        series(data.losses, data.loss_columns), "epoch")),
      card("Where the time went", note(`${fixed(total, 1)} ${data.unit}, with ${data.device}.`),
        bars(Object.entries(data.times).map(([name, value]) => [name, value, `${fixed(value, 1)} (${percent(value / (total || 1))})`])))),
    html("details", { class: "card" }, html("summary", {}, "Settings"),
      html("dl", {}, Object.entries(data.settings).map(([key, value]) => [html("dt", {}, key), html("dd", {}, text(value))]))),
  ];
}

document.title = `${data.title}: Lookonce report`;
fill(document.querySelector("main"), {}, [
  html("h1", {}, `Lookonce report: ${data.title}`),
  html("p", { class: "soft", id: "status" }, data.status),
  data.warnings.map(({ warning }) => html("p", { class: "card warning" }, html("b", {}, "Warning: "), warning)),
  data.findings
    ? [summary(data.findings), errorsSection(data.findings), gallerySection(data.findings), suspectsSection(data.findings)]
    : html("p", { class: "card" }, "The findings appear after a validation."),
  runSection(),
]);
