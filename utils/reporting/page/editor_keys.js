// Buttons that a key presses too, and the history of edits.
const KEY_TITLES = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc", Delete: "Del", "-": "−" };
const REPEATING_KEYS = ["ArrowLeft", "ArrowRight", "+", "-", "Ctrl+Z"];  // holding any other does no more than pressing it
const UNDO_KEYS = ["U", "Ctrl+Z"];
const REDO_KEYS = ["R", "Ctrl+Y", "Ctrl+Shift+Z"];

// It shows the first of its keys.
function keyButton(keys, text, act) {
  const shortcuts = keys.join(" ").replaceAll("Ctrl", "Control");
  const button = html("button", { type: "button", "aria-keyshortcuts": shortcuts }, html("kbd", {}, KEY_TITLES[keys[0]] ?? keys[0]), html("span", {}, text));
  return Object.assign(button, { keys, onclick: act });
}

// Such as "Ctrl+Z". On a keyboard with another alphabet, a letter goes by its place.
function keyName(event) {
  const key = /^[^\0-\x7f]$/.test(event.key) && event.code.startsWith("Key") ? event.code.slice(3) : event.key;
  const held = event.ctrlKey || event.metaKey ? `Ctrl+${event.shiftKey ? "Shift+" : ""}` : "";
  return `${event.altKey ? "Alt+" : ""}${held}${key.length === 1 ? key.toUpperCase() : key}`;
}

// Returns whether the key is one of these buttons', even if that is disabled.
function pressButton(buttons, event) {
  const name = keyName(event);
  const button = buttons.find(one => one.keys.includes(name));
  if (button && (!event.repeat || REPEATING_KEYS.includes(name))) button.click();
  return Boolean(button);
}

// Whether the focused control needs this key for itself.
function belongsToControl({ target, key }) {
  if (target.matches("input")) return true;
  if (target.matches("select")) return ["ArrowUp", "ArrowDown", "Enter", " "].includes(key);
  return target.matches("button, summary") && ["Enter", " "].includes(key);
}

// A step is plain data with a `before` and an `after`. Its owner puts those in place.
class EditHistory {
  constructor(done = [], undone = []) {
    Object.assign(this, { done, undone });
  }

  // A step that continues the last, as a held key does, is undone with it.
  record(step, isContinued) {
    const before = isContinued && this.done.length ? this.done.pop().before : step.before;
    this.done.push({ ...step, before });
    this.undone = [];
  }

  undo() {
    return this.done.length ? this.undone[this.undone.push(this.done.pop()) - 1] : null;
  }

  redo() {
    return this.undone.length ? this.done[this.done.push(this.undone.pop()) - 1] : null;
  }
}
