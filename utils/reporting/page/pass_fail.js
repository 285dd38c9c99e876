// Pass or fail: an image is flagged if any of its boxes is kept.
// A row is a count of images, and then each class and the level of its best box in them.
const imageCount = rows => rows.reduce((sum, [count]) => sum + count, 0);

// `stepOf` gives a class's threshold.
function flaggedCount(rows, stepOf) {
  return imageCount(rows.filter(row => row.some((index, at) => at % 2 === 1 && row[at + 1] >= stepOf(index))));
}

function passFailCard(tally) {
  const { with_objects: withObjects, clean, is_cut: isCut } = tally.findings.pass_fail;
  const kinds = [
    { id: "images-missed", name: "Missed", what: "images with objects", rows: withObjects, wrong: stepOf => imageCount(withObjects) - flaggedCount(withObjects, stepOf) },
    { id: "images-flagged", name: "Flagged", what: "clean images", rows: clean, wrong: stepOf => flaggedCount(clean, stepOf) },
  ].filter(kind => kind.rows.length);
  const figures = kinds.map(({ id, name, what, rows, wrong }) => {
    const [share, counts, total] = [html("b"), note(""), imageCount(rows)];
    tally.watch(() => {
      const [count, [low, high]] = [wrong(index => tally.threshold(index)), tally.range()];
      share.textContent = `${fixed((100 * count) / total, 1)}%`;
      counts.textContent = `${isCut && low < high ? "About " : ""}${whole(count)} of the ${whole(total)} ${what}`;
    });
    return html("div", { id }, share, html("strong", {}, name), counts);
  });
  const curves = kinds.map(({ name, rows, wrong }) => [name, STEPS.map(step => [step / 100, (100 * wrong(() => step)) / imageCount(rows)])]);
  return html("div", { class: "card", id: "pass-fail" }, grid(
    html("div", {}, html("h3", {}, "Pass or fail"),
      note(`For inspection, which asks about whole images. An image is flagged if it has any ${words.one} above the thresholds, wherever that lies. ` +
        "One with objects that is not flagged is missed."),
      html("div", { class: "grid figures" }, figures),
      !clean.length && html("p", { id: "no-clean" }, "None of these images is clean, so how often a clean one is flagged is not known. " +
        "To measure that, add images with no objects, each with an empty label.")),
    html("div", {}, note("Per cent of the images, with one threshold for every class."), lineChart("Pass or fail", curves, "threshold", 100))));
}
