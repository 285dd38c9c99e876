// The way to the server. An edit waits in this tab, over a reload too, until the server has it on its disk.
const RETRY_MS = 500;
const TOKEN_KEY = "lookonce token";

const byId = id => document.getElementById(id);
const pause = ms => new Promise(resolve => setTimeout(resolve, ms));

// With no `value`, it reads. A browser may refuse its storage, and then edits wait only in memory.
function inTab(key, value) {
  try {
    return value === undefined ? JSON.parse(sessionStorage.getItem(key)) : sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    return null;
  }
}

class Server {
  // `onSaved(picture)` gets the server's view after the last edit that waited, and `onRefused(message)` why one failed.
  constructor(onSaved, onRefused) {
    Object.assign(this, { onSaved, onRefused, token: inTab(TOKEN_KEY), set: null, waiting: [], sending: null, troubles: new Map() });
    addEventListener("beforeunload", event => this.waiting.length && event.preventDefault());
  }

  // It tries until there is an answer. A refusal that no further try would mend is thrown, and so is the `signal`.
  async fetch(method, path, body, signal) {
    const attempt = Symbol(path);
    try {
      for (;;) {
        const headers = this.token ? { Authorization: `Bearer ${this.token}` } : {};
        const [response, content] = await fetch(path, { method, headers, signal, body: body && JSON.stringify({ set: this.set, ...body }) })
          .then(async answer => [answer, await answer.blob()]).catch(() => []);
        signal?.throwIfAborted();
        if (response?.ok) return content;
        const reason = response && await content.text().then(text => JSON.parse(text).detail).catch(() => `The server has failed (${response.status}). Its log says why.`);
        if (response?.status === 401) await this.askForToken();
        else if (response && response.status <= 500 && ![408, 409].includes(response.status)) throw new Error(reason);
        else this.showTrouble(attempt, reason ?? "The server does not answer. Start it again with the same command. This tab keeps your edits until then.");
        await pause(RETRY_MS);
      }
    } finally {
      this.showTrouble(attempt, null);
    }
  }

  async ask(method, path, body, signal) {
    return JSON.parse(await (await this.fetch(method, path, body, signal)).text());
  }

  showTrouble(attempt, text) {
    if (text) this.troubles.set(attempt, text);
    else this.troubles.delete(attempt);
    byId("trouble").textContent = [...this.troubles.values()].at(-1) ?? "";
  }

  async askForToken() {
    const dialog = byId("token");
    if (!dialog.open) dialog.showModal();
    await new Promise(resolve => dialog.addEventListener("close", resolve, { once: true }));
    const typed = dialog.querySelector("input").value.trim();
    this.token = /^[!-~]+$/.test(typed) ? typed : null;
    inTab(TOKEN_KEY, this.token);
  }

  // What waited before a reload is sent first.
  begin(set) {
    this.set = set;
    this.waiting = inTab(`lookonce edits ${set}`) ?? [];
    return this.flush();
  }

  // Edits go in order. Those that pile up become one, but the first may have arrived, and so stays as it is.
  send(method, path, body) {
    const last = this.waiting.length > 1 && this.waiting.at(-1);
    if (last && last.path === path && body.boxes && !body.state && !last.body.state) last.body.boxes = body.boxes;
    else this.waiting.push({ method, path, body });
    return this.flush();
  }

  // Resolves to the last answer, once nothing waits.
  flush() {
    this.keep();
    if (this.waiting.length) this.sending ??= this.sendAll();
    return this.sending;
  }

  async sendAll() {
    let answer, refusal;
    while (this.waiting.length) {
      const { method, path, body } = this.waiting[0];
      answer = await this.ask(method, path, body).catch(error => { refusal = error.message; });
      this.waiting.shift();
      this.keep();
    }
    this.sending = null;
    if (refusal) this.onRefused(refusal);
    else if (answer.picture) this.onSaved(answer.picture);
    return refusal ? null : answer;
  }

  keep() {
    inTab(`lookonce edits ${this.set}`, this.waiting);
    byId("saved").textContent = this.waiting.length ? "Saving…" : "Saved";
  }
}
