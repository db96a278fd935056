// One reply as it arrives: its text, and the frame that belongs to each stretch of it.
import { chip, element } from "./dom.js";
import { inWords, signed, tint, title } from "./format.js";
import { remedyNotes } from "./remedy.js";

export const diverges = (frame) => frame.divergence != null;

export class Reply {
  text = "";
  moments = []; // {frame, node}, the prompt's first
  remediation = null; // the server's report, where the reply showed a risk
  #unread = new Text(); // what no frame covers yet

  /** `asked` holds the user's message. `point(reply, index)` is called for the words pointed at. */
  constructor(asked, point) {
    this.asked = asked;
    this.said = element("p", { class: "said" }, this.#unread);
    this.node = element("div", { class: "turn assistant", "aria-busy": "true" }, this.said);
    const follow = ({ target }) => {
      const at = this.moments.findIndex(({ node }) => node === target);
      if (at >= 0) point(this, at);
    };
    for (const node of [asked, this.said]) {
      node.addEventListener("pointermove", follow);
      node.addEventListener("click", follow);
    }
  }

  write(text) {
    this.text += text;
    this.#unread.appendData(text);
  }

  measure(frame) {
    const ofPrompt = frame.scope === "prompt";
    const node = ofPrompt ? this.asked : this.#take(frame);
    // Behind a proxy, frames lag behind tokens, the prompt's too.
    if (ofPrompt) this.moments.unshift({ frame, node });
    else this.moments.push({ frame, node });
    if (frame.unscored) return;
    node.classList.toggle("diverges", diverges(frame));
    node.title = `${title(frame.dominant)}, valence ${signed(frame.valence)}`;
    tint(node, frame.valence);
  }

  /** A span of the frame's own text, whose place counts code points. With none, all that is unread. */
  #take({ start, end }) {
    const unread = Array.from(this.#unread.data);
    const text = unread.slice(0, end == null ? undefined : end - start).join("");
    this.#unread.deleteData(0, text.length);
    return this.said.insertBefore(element("span", {}, text), this.#unread);
  }

  /** Sum it up in words. `outcome` is the runner's. */
  finish(outcome) {
    const frames = this.moments.map(({ frame }) => frame).filter((one) => one.scope === "span" && !one.unscored);
    const mean = (name) => frames.reduce((sum, frame) => sum + frame[name], 0) / frames.length;
    const overall = { valence: mean("valence"), arousal: mean("arousal") };
    const notes = [
      frames.length && chip(`${inWords(overall)} · ${signed(overall.valence)}`),
      frames.some(diverges) && chip("≠ Words and inner state disagree", "warning"),
      outcome === "stopped" && chip("Stopped"),
      outcome === "failed" && chip("Broke off", "warning"),
      outcome === "done" && !this.text && chip("The model wrote nothing"),
    ];
    this.node.append(element("div", { class: "row" }, ...notes));
    if (this.remediation) this.node.append(...remedyNotes(this.remediation));
    this.node.setAttribute("aria-busy", "false");
  }
}
