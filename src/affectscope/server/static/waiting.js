// Says how long the model has been silent, and when the server will give up on it.

const EVERY_SECONDS = 5;

const lasting = (seconds) => (seconds < 120 ? `${Math.round(seconds)} seconds` : `${Math.floor(seconds / 60)} minutes`);

export class Waiting {
  #timer = null;

  constructor(notes, { upstream, upstream_timeout }, holds = false) {
    this.notes = notes;
    this.who = upstream ? "the upstream" : "the model";
    this.advice = [
      holds && "This server shows a reply only once it is whole and checked.",
      upstream_timeout && `The server gives up after ${lasting(upstream_timeout)} of silence.`,
    ].filter(Boolean);
  }

  /** Count from now. `thinks` is for a model that sends reasoning apart from its reply. */
  start(thinks = false) {
    const since = Date.now();
    clearInterval(this.#timer);
    this.#say(thinks ? "The model is reasoning…" : "");
    this.#timer = setInterval(() => {
      const silence = `Nothing has come from ${this.who} for ${lasting((Date.now() - since) / 1000)}.`;
      this.#say([silence, ...this.advice].join(" "));
    }, EVERY_SECONDS * 1000);
  }

  end() {
    clearInterval(this.#timer);
    this.#say("");
  }

  #say(text) {
    for (const note of this.notes) if (note.textContent !== text) note.textContent = text;
  }
}
