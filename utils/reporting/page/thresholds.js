// The control for choosing thresholds, with the command that uses them.
const GOALS = {
  shared: "Follow the slider",
  f1: "Best balance",
  ...Object.fromEntries([80, 90, 95, 99].map(share => [`precision=${share}`, `${share}% of boxes right`])),
  ...Object.fromEntries([80, 90, 95].map(share => [`recall=${share}`, `Find ${share}%`])),
  own: "As typed",
};
const confidence = step => fixed(step / 100, 2);

// Returns the step, and whether it reaches the goal. If none does, it is the nearest.
function stepFor(tally, index, goal) {
  const [measure, share] = goal.split("=");
  const f1 = step => (2 * tally.hits[index][step]) / (tally.boxes[index][step] + tally.objects[index]);
  const value = step => (measure === "f1" ? f1(step) : tally[measure](index, step) ?? 0);
  const best = Math.max(...STEPS.map(value));
  const wanted = measure === "f1" ? best : Math.min(share / 100, best);
  const steps = STEPS.filter(step => value(step) >= wanted);
  const step = { f1: steps[Math.floor(steps.length / 2)], precision: steps[0], recall: steps.at(-1) }[measure];
  return [step, measure === "f1" || best >= share / 100];
}

function sharedSlider(tally, id) {
  const slider = html("input", { id, type: "range", min: 1, max: 99, "aria-label": "Confidence threshold" });
  const value = html("output", { id: `${id}-value` });
  slider.oninput = () => { tally.shared = +slider.value; tally.changed(); };
  tally.watch(() => {
    slider.value = tally.shared;
    slider.setAttribute("aria-valuetext", confidence(tally.shared));
    value.textContent = confidence(tally.shared);
  });
  return html("label", { class: "slider" }, "Threshold", slider, value);
}

function goalSelect(label, goals) {
  return html("select", { "aria-label": label }, goals.map(goal => html("option", { value: goal }, GOALS[goal])));
}

function classRow(tally, index) {
  const { names, classes } = tally.findings;
  const goal = goalSelect(`Goal for ${names[index]}`, Object.keys(GOALS));
  const typed = html("input", { type: "number", min: 0.01, max: 0.99, step: 0.01, "aria-label": `Threshold for ${names[index]}` });
  const [precision, recall, remark] = ["precision", "recall", "remark"].map(name => html("td", { class: name }));
  // A class that has no box may be none of the model's, and the flag would then be refused.
  goal.disabled = typed.disabled = index >= classes.length || !tally.boxes[index][1] || !tally.objects[index];
  const choose = value => {
    if (goal.disabled) return;
    goal.value = value;
    const [step, isReached] = value === "shared" ? [null, true] : value === "own" ? [tally.threshold(index), true] : stepFor(tally, index, value);
    tally.own[index] = step;
    remark.textContent = isReached ? "" : "out of reach";
  };
  goal.onchange = () => { choose(goal.value); tally.changed(); };
  typed.onchange = () => {
    choose("own");
    tally.own[index] = Math.min(Math.max(Math.round(100 * typed.value) || 1, 1), 99);
    tally.changed();
  };
  tally.watch(() => {
    typed.value = confidence(tally.threshold(index));
    precision.textContent = percent(tally.precision(index));
    recall.textContent = percent(tally.recall(index));
  });
  const scores = ["map50", "map50_95"].map(key => fixed(classes[index]?.[key]));
  return { choose, cells: [names[index], precision, recall, typed, goal, whole(tally.objects[index]), ...scores, remark] };
}

function thresholdsSection(tally) {
  const { names, metrics, detect } = tally.findings;
  const rows = [...names.keys()].filter(index => tally.objects[index] || tally.boxes[index][1]).map(index => classRow(tally, index));
  const goal = goalSelect("Goal for all classes", Object.keys(GOALS).filter(key => key !== "own"));
  goal.id = "goal";
  goal.onchange = () => { rows.forEach(row => row.choose(goal.value)); tally.changed(); };
  const [precision, recall] = ["precision", "recall"].map(name => html("td", { class: name }));
  const command = commandBox("", "flag");
  tally.watch(() => {
    const totals = tally.totals();
    precision.textContent = percent(totals.hit / totals.boxes);
    recall.textContent = percent(totals.hit / totals.objects);
    const own = detect.exact_names.flatMap((word, index) => (
      tally.threshold(index) === tally.shared ? [] : [word.replace(/0\.00(?=.?$)/, confidence(tally.threshold(index)))]));
    command.firstChild.textContent = [detect.command, "--conf", confidence(tally.shared), ...own].join(" ");
  });
  const all = ["All", precision, recall, "", "", whole(metrics.boxes), fixed(metrics.map50), fixed(metrics.map50_95), ""];
  return html("section", {}, html("h2", {}, "Which threshold to use"),
    note("The model gives each box a confidence from 0 to 1, and you keep those above a threshold. A higher one makes more of the " +
      "boxes right (precision), and finds fewer of the objects (recall). All the counts on this page follow what you choose here."),
    html("div", { class: "card" },
      html("div", { class: "row" }, sharedSlider(tally, "confidence"), html("label", {}, "Goal for all ", goal)),
      table(["Class", "Precision", "Recall", "Threshold", "Goal", "Objects", "mAP50", "mAP50-95", ""], [all, ...rows.map(row => row.cells)], { id: "classes" }),
      note("To detect with these thresholds:"), command));
}
