// One reply as it arrives: its text, and the frame that belongs to each stretch of it.
import { chip, element } from "./dom.js";
import { inWords, signed, tint, title } from "./format.js";

export const diverges = (frame) => frame.divergence != null;

export class Reply {
  text = "";
  moments = []; // {frame, node}, the prompt's first
  #unread = null; // the text since the last frame

  /** `asked` holds the user's message. `point(reply, index)` is called for the words pointed at. */
  constructor(asked, point) {
    this.asked = asked;
    this.said = element("p", { class: "said" });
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
    this.#unread ??= this.said.appendChild(element("span", { class: "unread" }));
    this.#unread.append(text);
  }

  measure(frame) {
    const ofPrompt = frame.scope === "prompt";
    const node = ofPrompt ? this.asked : this.#unread;
    // Behind a proxy, the prompt's frame may come after the first tokens.
    if (ofPrompt) this.moments.unshift({ frame, node });
    else this.moments.push({ frame, node });
    if (!ofPrompt) this.#unread = null;
    if (!node) return;
    node.className = diverges(frame) ? "diverges" : "";
    node.title = `${title(frame.dominant)}, valence ${signed(frame.valence)}`;
    tint(node, frame.valence);
  }

  /** Sum it up in words. `outcome` is the runner's. */
  finish(outcome) {
    const frames = this.moments.map(({ frame }) => frame).filter(({ scope }) => scope === "span");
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
    this.node.setAttribute("aria-busy", "false");
  }
}
