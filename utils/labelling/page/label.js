// The labelling page: one picture in the editor, and what its buttons do.
const [OFFER_POLL_MS, STATE_POLL_MS] = [100, 2000];
const SNAP_MS = 3000;  // a box that moves any later would be a surprise
const FIRST_CLASS = "object";

const plain = items => items.map(({ box, class: classId, shape }) => ({ box, class: classId, shape }));
const valueOf = item => `${item.box} ${item.class} ${item.shape}`;
const areSame = (first, second) => String(first.map(valueOf).sort()) === String(second.map(valueOf).sort());

class Labeller {
  constructor() {
    Object.assign(this, { picture: null, offered: new Set(), names: [], boxCounts: [], history: new EditHistory(), editCount: 0, snaps: inTab("lookonce snaps") ?? true });
    this.server = new Server(picture => this.adopt(picture), reason => { this.say(reason); this.reload(); });
    this.classes = new ClassPanel(index => this.editor.isFrozen || this.editor.setClass(index), (index, name) => this.nameClass(index, name));
    this.updateList = picturesPanel(this.server, id => this.go(() => this.opened(id)));
    this.editor = new Editor({
      names: () => this.names,
      look: item => this.look(item),
      onEdit: edit => this.edited(edit),
      onSelect: () => this.showControls(),
      snap: place => this.snaps && this.server.ask("POST", `/pictures/${this.picture.id}/snap`, place, AbortSignal.timeout(SNAP_MS)).catch(() => null),
    });
    this.buttons = {
      accept: Object.assign(keyButton(["Enter", "A"], "Accept", () => this.leave("finished")), { id: "accept" }),
      skip: keyButton(["S"], "Skip", () => this.leave("skipped")),
      back: keyButton(["ArrowLeft"], "Back", () => this.go(() => this.opened(this.picture?.previous ?? this.lastId))),
      next: keyButton(["ArrowRight"], "Next", () => this.go(() => this.after(this.picture))),
      latest: keyButton(["End"], "Go on", () => this.go(() => this.next())),
      remove: keyButton(["Delete", "Backspace", "D"], "Delete", () => this.editor.deleteSelected()),
      undo: keyButton(UNDO_KEYS, "Undo", () => this.retrace(this.history.undo()?.before)),
      redo: keyButton(REDO_KEYS, "Redo", () => this.retrace(this.history.redo()?.after)),
      snap: keyButton(["M"], "Snap", () => { this.snaps = !this.snaps; inTab("lookonce snaps", this.snaps); this.showControls(); }),
    };
    byId("stage").replaceWith(this.editor.stage);
    byId("tools").append(...Object.values(this.buttons), ...Object.values(this.editor.buttons));
    this.isGoing = this.editor.isFrozen = true;
    this.listen();
  }

  listen() {
    addEventListener("keydown", event => {
      if (byId("token").open) return;
      if (belongsToControl(event)) return void (event.key === "Escape" && this.editor.stage.focus({ preventScroll: true }));
      if (this.editor.isFrozen) return void (this.picture || pressButton([this.buttons.back], event));
      // Taking a finished picture out of the set has no key, so that no slip does it.
      const buttons = Object.values(this.buttons).filter(button => button !== this.buttons.skip || this.picture.state !== "finished");
      if (this.editor.press(event) || pressButton(buttons, event)) event.preventDefault();
      else if (event.key === "Escape") this.editor.select(-1);
    });
    byId("tools").addEventListener("click", event => this.editor.isFrozen && this.picture && event.stopPropagation(), true);
    // After a click on a button, Enter still accepts.
    addEventListener("click", event => event.detail && document.activeElement.matches("button, summary, body") && this.editor.stage.focus({ preventScroll: true }));
    addEventListener("focus", () => this.picture && this.reload(true));
  }

  async start() {
    await this.server.begin((await this.server.ask("GET", "/state")).set);
    await this.updateState();
    // After a reload, the same picture. A set that is labelled throughout opens at its first.
    const first = async () => (await this.server.ask("GET", "/pictures")).first;
    const again = /^#[\w-]+$/.test(location.hash) && await this.opened(location.hash.slice(1)).catch(() => null);
    this.isGoing = false;
    await this.go(async () => again || await this.next() || this.opened(await first()));
    for (;;) await pause(STATE_POLL_MS).then(() => document.hidden || this.updateState().catch(() => {}));
  }

  async opened(id) { return id ? (await this.server.ask("POST", `/pictures/${id}/open`, {})).picture : null; }

  async next() { return (await this.server.ask("POST", "/next", {})).picture; }

  after(picture) { return picture.following ? this.opened(picture.following) : this.next(); }

  // To the picture that `choose` gives, or none. No edit is taken meanwhile, since it would be of the wrong picture.
  async go(choose) {
    if (this.isGoing) return;
    this.isGoing = this.editor.isFrozen = true;
    this.editor.gestures.cancel();
    try {
      await this.server.flush();
      const picture = await choose();
      if (picture !== this.picture || !picture) await this.show(picture);
    } catch (error) {
      this.say(error.message);
    }
    this.isGoing = false;
    this.editor.isFrozen = !this.picture;
    this.showControls();
    this.awaitOffer();
    await Promise.all([this.updateState(), this.updateList()]);
  }

  async show(picture) {
    const image = html("img", { alt: "" });
    let failure = null;
    if (picture) {
      await this.server.fetch("GET", `/pictures/${picture.id}/image`).then(content => {
        image.src = URL.createObjectURL(content);
        return image.decode();
      }).catch(error => { failure = `This picture cannot be shown, so skip it. ${error.message}`; });
    } else {
      this.lastId = (await this.server.ask("GET", "/pictures")).pictures[0]?.id;
    }
    URL.revokeObjectURL(this.editor.image.src);
    Object.assign(this, { picture, failure, isEdited: false });
    history.replaceState(null, "", picture ? `#${picture.id}` : location.pathname);
    this.editor.canDraw = !failure;
    this.editor.show(image, picture?.size ?? [1, 1]);
    this.take(picture);
  }

  // The server's boxes. Undoing past them would delete what another tab has drawn.
  take(picture, message) {
    Object.assign(this, { picture, offered: new Set(picture?.offer.map(valueOf)), history: new EditHistory(), message });
    this.editor.setItems(picture?.boxes ?? []);
  }

  adopt(picture) {
    if (picture.id !== this.picture?.id) return;
    if (!areSame(picture.boxes, this.editor.items)) return this.take(picture, "This picture has changed in another tab. Look at its boxes again.");
    this.picture = picture;
    this.editor.select(this.editor.index);
  }

  // With `onlyIfEdited`, a newer offer does not replace the one that the user is looking at.
  async reload(onlyIfEdited) {
    const count = this.editCount;
    const picture = await this.opened(this.picture?.id).catch(() => null);
    const isUntouched = picture?.state === "open" && areSame(picture.boxes, picture.offer);
    if (!picture || count !== this.editCount || this.server.waiting.length || (onlyIfEdited && (isUntouched || this.isGoing))) return;
    if (onlyIfEdited) this.adopt(picture);
    else if (picture.id === this.picture?.id) this.take(picture, this.message);
  }

  // The picture is shown at once, and its boxes come when they are ready, unless the user has begun without them.
  async awaitOffer() {
    const { picture } = this;
    const isWanted = () => this.picture === picture && !this.isEdited && !this.isGoing;
    while (picture?.is_waiting && isWanted()) {
      await pause(OFFER_POLL_MS);
      const again = await this.opened(picture.id).catch(() => picture);
      if (isWanted() && !again.is_waiting && !this.editor.gestures.drag) this.take(again);
    }
  }

  look(item) {
    const color = classColor(item.class);
    const points = (item.points ?? []).flatMap((x, index, all) => (index % 3 || !all[index + 2] ? [] : `M${x} ${all[index + 1]}h0`));
    const marks = item.shape && [
      svg("path", { d: item.outlines.map(line => `M${line.join(" ")}Z`).join(""), stroke: color, class: "shape" }),
      svg("path", { d: points.join(""), stroke: color, "stroke-width": 6, "stroke-linecap": "round" }),
    ];
    return { color: item.is_crowd ? "#adb5bd" : color, marks, isDashed: this.picture?.state !== "finished" && this.offered.has(valueOf(item)) };
  }

  edited({ before, after, isContinued, isSnap }) {
    this.message = isSnap ? "The box has snapped to the object. Undo gives it back as you drew it, and Snap turns that off." : null;
    if (!this.names.length) {
      this.names = [FIRST_CLASS];
      this.server.send("POST", "/classes", { name: FIRST_CLASS });
      this.message = `Its class is '${FIRST_CLASS}'. Rename that with ✎, and add others below it.`;
    }
    this.history.record({ before, after }, isContinued);
    this.save(before);
  }

  retrace(items) {
    const before = this.editor.items;
    this.editor.setItems(items, items.findIndex(item => !before.includes(item)));
    this.save(before);
  }

  save(before, state) {
    this.editCount += 1;
    this.isEdited = true;
    this.showControls();
    return this.server.send("PUT", `/pictures/${this.picture.id}`, { base: plain(before), boxes: plain(this.editor.items), state });
  }

  // It stays if the server has boxes that this tab had not shown.
  leave(state) {
    const { items } = this.editor;
    this.go(async () => {
      const { picture } = this;
      if (this.editor.items !== items) return picture;
      const answer = picture.state === state ? { picture } : await this.save(items, state);
      return answer?.picture.state === state && this.editor.items === items ? this.after(picture) : this.picture;
    });
  }

  async nameClass(index, name) {
    this.editor.stage.focus({ preventScroll: true });
    try {
      await this.server.flush();
      const answer = await this.server.ask(index === null ? "POST" : "PUT", index === null ? "/classes" : `/classes/${index}`, { name });
      Object.assign(this, { names: answer.names, message: null, editCount: this.editCount + 1 });
      if (index === null) this.editor.drawnClass = answer.class;  // but the selected box keeps its own
      this.editor.select(this.editor.index);
    } catch (error) {
      this.say(error.message);
    }
  }

  async updateState() {
    const count = this.editCount;
    const state = await this.server.ask("GET", "/state");
    if (this.server.set !== state.set) return this.server.showTrouble("set", "The server has another labelled set now. Load the page again.");
    this.server.showTrouble("set", null);
    if (count === this.editCount && state.names.length >= this.names.length) this.names = state.names;
    this.boxCounts = state.box_counts;
    showProgress(state);
    this.showControls();
  }

  say(message) {
    this.message = message;
    this.showControls();
  }

  hint() {
    const { picture } = this;
    if (!picture) return "No picture is left to label. Train on the finished ones, or go back to any.";
    if (picture.state === "finished") return "This picture is in the set. Any edit changes it there at once.";
    if (picture.is_waiting && !this.isEdited) return "Looking for objects…";
    if (picture.offer.length) return "Dashed boxes are a model's. Correct them, box what it has missed, and accept.";
    return "Drag a box around every object, and accept. A picture with none is accepted as it is.";
  }

  showControls() {
    const { picture, buttons, editor } = this;
    const isOpen = picture?.state === "open";
    const enabled = {
      accept: picture && !this.failure, skip: picture, back: picture ? picture.previous : this.lastId, next: picture && !isOpen, latest: picture && !isOpen,
      remove: editor.selected, undo: this.history.done.length, redo: this.history.undone.length, snap: picture,
    };
    for (const [name, button] of Object.entries(buttons)) button.disabled = !enabled[name];
    editor.buttons.add.disabled = !enabled.accept;
    buttons.snap.setAttribute("aria-pressed", this.snaps);
    const [key, text] = picture?.state === "finished" ? ["", "Take out"] : ["S", "Skip"];
    [buttons.skip.firstChild.textContent, buttons.skip.lastChild.textContent] = [key, text];
    if (picture || !this.isGoing) {
      byId("name").textContent = picture?.name ?? "Done";
      byId("hint").textContent = this.failure ?? this.message ?? this.hint();
    }
    byId("state").textContent = isOpen ? "" : picture?.state ?? "";
    document.body.setAttribute("aria-busy", Boolean(this.isGoing));
    this.classes.show(this.names, this.boxCounts, editor.drawnClass);
  }
}

new Labeller().start();
