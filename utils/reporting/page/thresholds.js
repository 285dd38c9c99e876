// The control for choosing thresholds, with the command that uses them.
const GOALS = {
  shared: "Follow the slider",
  f1: "Best balance",
  ...Object.fromEntries([80, 90, 95, 99].map(share => [`precision=${share}`, `${share}% right`])),
  ...Object.fromEntries([80, 90, 95].map(share => [`recall=${share}`, `Find ${share}%`])),
  own: "As typed",
  mixed: "By class",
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
  slider.oninput = () => tally.share(+slider.value);
  tally.watch(() => {
    const [low, high] = tally.range();
    slider.value = (low + high) / 2;
    slider.classList.toggle("mixed", low < high);
    value.textContent = low < high ? `${confidence(low)} to ${confidence(high)}, by class` : confidence(low);
    slider.setAttribute("aria-valuetext", value.textContent);
  });
  return html("label", { class: "slider" }, "Threshold", slider, value);
}

function goalSelect(label, goals) {
  return html("select", { "aria-label": label }, goals.map(goal => html("option", { value: goal, ...(goal === "mixed" && { disabled: "" }) }, GOALS[goal])));
}

function classRow(tally, index) {
  const { names, classes, has_own_threshold: hasEnough } = tally.findings;
  const goal = goalSelect(`Goal for ${names[index]}`, Object.keys(GOALS).filter(key => key !== "mixed"));
  const typed = html("input", { type: "number", min: 0.01, max: 0.99, step: 0.01, "aria-label": `Threshold for ${names[index]}` });
  const [precision, recall, remark] = ["precision", "recall", "remark"].map(name => html("td", { class: name }));
  // A class that has no box may be none of the model's, and the flag would then be refused.
  typed.disabled = index >= classes.length || !tally.boxes[index][1] || !tally.objects[index];
  goal.disabled = typed.disabled || !hasEnough[index];
  const isAim = value => !["shared", "own"].includes(value);
  const choose = value => {
    const taken = goal.disabled ? "shared" : value;
    tally.own[index] = isAim(taken) ? stepFor(tally, index, taken)[0] : taken === "own" ? tally.threshold(index) : null;
    tally.goals[index] = taken;
  };
  goal.onchange = () => { choose(goal.value); tally.changed(); };
  typed.onchange = () => {
    tally.goals[index] = "own";
    tally.own[index] = Math.min(Math.max(Math.round(100 * typed.value) || 1, 1), 99);
    tally.changed();
  };
  tally.watch(() => {
    goal.value = tally.goals[index];
    const isUnreached = isAim(goal.value) && !stepFor(tally, index, goal.value)[1];
    remark.textContent = isUnreached ? "out of reach" : goal.disabled && !typed.disabled ? "too few for a goal" : "";
    typed.value = confidence(tally.threshold(index));
    precision.textContent = percent(tally.precision(index));
    recall.textContent = percent(tally.recall(index));
  });
  const scores = ["map50", "map50_95"].map(key => fixed(classes[index]?.[key]));
  return { index, goal, choose, cells: [names[index], precision, recall, typed, goal, whole(tally.objects[index]), ...scores, remark] };
}

function thresholdsSection(tally) {
  const { names, metrics, detect, is_enough: isEnough } = tally.findings;
  const rows = [...names.keys()].filter(index => tally.objects[index] || tally.boxes[index][1]).map(index => classRow(tally, index));
  const goal = goalSelect("Goal for all classes", Object.keys(GOALS).filter(key => key !== "own"));
  goal.id = "goal";
  goal.disabled = rows.every(row => row.goal.disabled);
  goal.onchange = () => { rows.forEach(row => row.choose(goal.value)); tally.changed(); };
  const [precision, recall] = ["precision", "recall"].map(name => html("td", { class: name }));
  const command = commandBox("", "flag");
  tally.watch(() => {
    const totals = tally.totals();
    precision.textContent = percent(totals.hit / totals.boxes);
    recall.textContent = percent(totals.hit / totals.objects);
    const goals = new Set(rows.filter(row => !row.goal.disabled || tally.goals[row.index] === "own").map(row => tally.goals[row.index]));
    goal.value = goals.size > 1 || goals.has("own") ? "mixed" : [...goals][0] ?? "shared";
    const own = detect.exact_names.flatMap((word, index) => (
      tally.threshold(index) === tally.shared ? [] : [word.replace(/0\.00(?=.?$)/, confidence(tally.threshold(index)))]));
    command.firstChild.textContent = [detect.command, "--conf", confidence(tally.shared), ...own].join(" ");
  });
  const all = ["All", precision, recall, "", "", whole(metrics.boxes), fixed(metrics.map50), fixed(metrics.map50_95), ""];
  return html("section", {}, html("h2", {}, isEnough ? "Which threshold to use" : "Counts by threshold"),
    note(`The model gives each ${words.one} a confidence from 0 to 1, and you keep those above a threshold. A higher one makes more of the ` +
      `${words.many} right (precision), and finds fewer of the objects (recall). The counts on this page follow what you choose here. ` +
      "The slider sets every class."),
    html("div", { class: "card" },
      html("div", { class: "row" }, sharedSlider(tally, "confidence"), html("label", {}, "Goal for all ", goal)),
      table(["Class", "Precision", "Recall", "Threshold", "Goal", "Objects", "mAP50", "mAP50-95", ""], [all, ...rows.map(row => row.cells)], { id: "classes" }),
      isEnough ? [note("To detect with these thresholds:"), command] : note("These images are too few to choose a threshold by.")),
    passFailCard(tally));
}
