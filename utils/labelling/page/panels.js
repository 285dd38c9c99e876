// Beside the picture: the classes, the progress, and the pictures to go back to.
const OFFER_SOURCES = {
  nothing: "Boxes are offered once a picture is finished.",
  examples: "The offered boxes are of things that look like your examples.",
  detector: "The offered boxes are a detector's.",
};

class ClassPanel {
  // `onName(index, name)` adds a class if there is no index.
  constructor(onChoose, onName) {
    Object.assign(this, { onChoose, onName, shown: "", isRenaming: false });
    const form = byId("new-class");
    form.onsubmit = event => {
      event.preventDefault();
      onName(null, form[0].value);
      form.reset();
    };
  }

  show(names, counts, chosen) {
    const list = byId("classes");
    const text = JSON.stringify([names, counts]);
    if (text !== this.shown && !this.isRenaming) list.replaceChildren(...names.map((name, index) => this.row(name, index, counts[index] ?? 0)));
    if (!this.isRenaming) this.shown = text;
    for (const button of list.querySelectorAll(".class")) button.setAttribute("aria-pressed", +button.value === chosen);
  }

  row(name, index, count) {
    const choose = html("button", { class: "class", value: index, title: name }, html("kbd", {}, index + 1), dot(classColor(index)),
      html("span", { class: "name" }, name), html("small", { title: "Its boxes in the finished pictures" }, whole(count)));
    const rename = html("button", { "aria-label": `Rename ${name}`, title: "Rename" }, "✎");
    const row = html("div", {}, choose, rename);
    choose.onclick = () => this.onChoose(index);
    rename.onclick = () => this.rename(row, name, index);
    return row;
  }

  // Enter or leaving the field renames, and Escape does not.
  rename(row, name, index) {
    const field = html("input", { "aria-label": "The class's name", maxlength: 200, value: name });
    const controls = [...row.children];
    field.onblur = () => {
      field.onblur = null;
      this.isRenaming = false;
      row.replaceChildren(...controls);
      if (field.value.trim() && field.value !== name) this.onName(index, field.value);
    };
    field.onkeydown = event => {
      if (event.key === "Escape") field.value = name;
      if (event.key === "Enter" && !event.isComposing) document.querySelector(".stage").focus({ preventScroll: true });
    };
    this.isRenaming = true;
    row.replaceChildren(field);
    field.focus();
    field.select();
  }
}

function showProgress({ counts, advice, curve, assistant, command }) {
  const parts = [[counts.finished, "finished"], [counts.skipped || null, "skipped"], [counts.unreadable || null, "unreadable"], [counts.open, "to go"]];
  byId("counts").replaceChildren(html("b", {}, parts.filter(([count]) => count !== null).map(([count, word]) => `${whole(count)} ${word}`).join(", ")));
  byId("advice").textContent = advice;
  byId("assistant").textContent = [OFFER_SOURCES[assistant.source], assistant.is_training && "A detector is training.", assistant.problem].filter(Boolean).join(" ");
  const byHand = [[0, 100], [curve.at(-1)?.[0], 100]];
  byId("curve").replaceChildren(...(curve.length > 1
    ? lineChart("Edits for 100 objects", [["Your edits for 100 objects", curve], ["With no help", byHand]], "pictures finished") : []));
  if (counts.finished > 1 && !byId("train").firstChild) byId("train").append(note("To train on the finished pictures:"), commandBox(command));
}

// `onOpen(id)` shows a picture. Returns what fills the list.
function picturesPanel(server, onOpen) {
  async function update() {
    const search = byId("search").value;
    if (!byId("earlier").open) return;
    const { pictures, count } = await server.ask("GET", `/pictures?search=${encodeURIComponent(search)}`);
    if (search !== byId("search").value) return;
    const buttons = pictures.map(({ id, name, state }) => Object.assign(html("button", { title: name }, html("span", {}, name), html("small", {}, state)), { onclick: () => onOpen(id) }));
    byId("pictures").replaceChildren(...buttons, note(count > pictures.length ? `These are the latest of ${whole(count)}.` : count ? "" : "None yet."));
  }
  byId("earlier").ontoggle = byId("search").oninput = update;
  return update;
}
