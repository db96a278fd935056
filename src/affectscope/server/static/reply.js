// One message and its reply: what is known of them, which a reload keeps, and how that is shown.
import { replyCard } from "./card.js";
import { $, chip, element, following } from "./dom.js";
import { inWords, signed, tint, title } from "./format.js";
import { formatted, markedPieces } from "./layout.js";
import { remedyNotes } from "./remedy.js";

const NOT_ENGLISH = "not English";
const CUTS = {
  length: ["Cut off", "It ran out of tokens. Raise “Most tokens” in Settings, or ask it to go on."],
  filtered: ["Stopped by a content filter", "The upstream’s filter ended this reply, so it may not be whole."],
};

export const diverges = (frame) => frame.divergence != null;
const length = (text) => Array.from(text).length;

export class Reply {
  #shown = { reasoning: element("p"), said: element("div", { class: "said formatted", dir: "auto" }) };
  #redraw = null;

  /** `kept` is plain data, and has at least `asked`. `point(reply, index)` is called for the words pointed at. */
  constructor(kept, point) {
    // `outcome` is the runner's, and `judged` the server's verdict, or {failure}.
    this.kept = { text: "", frames: [], layout: null, remediation: null, cut: null, outcome: null, judged: null, ...kept };
    this.asked = element("p", { class: "turn user said", dir: "auto" });
    this.aside = element("div", { class: "aside" });
    this.thoughts = element("details", { class: "reasoning" }, element("summary", {}, "Reasoning"), this.#shown.reasoning);
    this.notes = element("div", { class: "notes" });
    this.answer = element("div", { class: "turn assistant" }, this.thoughts, this.#shown.said, this.notes);
    this.node = element("div", { class: "exchange" }, this.asked, this.aside, this.answer);
    const follow = ({ target }) => target.dataset.moment && point(this, Number(target.dataset.moment));
    this.node.addEventListener("pointermove", follow);
    this.node.addEventListener("click", follow);
    this.draw();
  }

  /** The prompt's comes first. One that turned out to be of another language says so. */
  get frames() {
    const foreign = this.kept.judged?.unscored === NOT_ENGLISH;
    const doubt = (frame) => ({ ...frame, [frame.source === "text" ? "unscored" : "caveat"]: NOT_ENGLISH });
    return this.kept.frames.map((frame) => (foreign && frame.scope === "span" ? doubt(frame) : frame));
  }

  /** The reply less its reasoning, which is what the model is sent back. */
  get speech() {
    return this.#thinks ? "" : this.#slice(this.kept.layout?.start ?? 0);
  }

  get #thinks() {
    const { layout } = this.kept;
    return Boolean(layout?.reasoning) && layout.start === layout.end;
  }

  #slice(start, end) {
    return Array.from(this.kept.text).slice(start, end).join("");
  }

  isReasoning({ scope, end }) {
    return scope === "span" && (this.#thinks || end <= (this.kept.layout?.start ?? 0));
  }

  wordsAt(at) {
    const { scope, start, end } = this.kept.frames[at];
    return scope === "prompt" ? this.kept.asked : this.nodesAt(at).map((node) => node.textContent).join("") || this.#slice(start, end);
  }

  nodesAt(at) {
    return [...this.node.querySelectorAll(`[data-moment="${at}"]`)];
  }

  /** One event of the stream. Tokens can come faster than a screen is drawn. */
  take({ type, ...event }) {
    const { kept } = this;
    if (type === "token") kept.text += event.text;
    if (type === "layout") kept.layout = event;
    if (type === "cut") kept.cut = event.reason;
    if (type === "remediation") kept.remediation = event;
    // Behind a proxy, frames lag behind tokens, the prompt's too.
    if (type === "aep" && event.frame.scope === "prompt") kept.frames.unshift(event.frame);
    else if (type === "aep") kept.frames.push({ start: kept.frames.at(-1)?.end ?? 0, end: length(kept.text), ...event.frame });
    this.#redraw ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.#redraw);
    this.#redraw = null;
    const { outcome, text, judged } = this.kept;
    following(this.node.parentNode ?? this.node, () => {
      this.#drawWords();
      this.answer.hidden = this.isUnanswered;
      this.answer.setAttribute("aria-busy", !outcome || Boolean(text.trim() && !judged));
      if (outcome) this.notes.replaceChildren(...this.#summary().filter(Boolean));
    });
  }

  get isUnanswered() {
    const { outcome, text } = this.kept;
    return !text && (outcome === "failed" || outcome === "stopped");
  }

  #drawWords() {
    const { asked, text, judged } = this.kept;
    const { frames } = this;
    const dress = (node, at) => {
      const frame = frames[at];
      if (!frame) return node;
      node.dataset.moment = at;
      if (frame.unscored) return node;
      node.title = `${title(frame.dominant)}, valence ${signed(frame.valence)}`;
      node.classList.toggle("diverges", diverges(frame));
      return tint(node, frame.valence);
    };
    const prompt = frames.findIndex(({ scope }) => scope === "prompt");
    this.asked.replaceChildren(dress(element("span", {}, asked), prompt));
    const doubt = languageNote(frames[prompt]);
    if (doubt && !$(".note", this.aside)) this.aside.prepend(element("p", { class: "note" }, doubt));

    const edges = frames.flatMap(({ scope, start, end }) => (scope === "span" ? [start, end] : []));
    const pieces = markedPieces(text, judged?.marks ?? [], edges, (node, place) =>
      dress(node, frames.findIndex((frame) => frame.start <= place && place < frame.end)),
    );
    // What came since the last layout is shown as it is, where the layout ends.
    const { reasoning = "", start = 0, end = 0, blocks = [] } = this.kept.layout ?? {};
    const at = Math.max(start, length(this.#slice(0, end).trimEnd()));
    const rest = this.#slice(at);
    const shown = rest.trim() && !this.#thinks ? withRest(blocks, { text: rest, at }) : blocks;
    this.#shown.said.replaceChildren(...formatted(shown, pieces));
    this.#shown.reasoning.textContent = reasoning;
    this.thoughts.hidden = !reasoning;
  }

  #summary() {
    const { outcome, cut, judged, remediation } = this.kept;
    const spoken = this.frames.filter((one) => one.scope === "span" && !one.unscored && !this.isReasoning(one));
    const mean = (name) => spoken.reduce((sum, frame) => sum + frame[name], 0) / spoken.length;
    const overall = { valence: mean("valence"), arousal: mean("arousal") };
    const [cutName, cutAdvice] = CUTS[cut] ?? [];
    const card = this.speech.trim() && judged?.card;
    const hasLines = card && (card.risks.length || card.notes.length);
    const chips = [
      spoken.length && chip(`${inWords(overall)} · ${signed(overall.valence)}`),
      card && !hasLines && cut !== "filtered" && chip(clearance(judged)),
      spoken.some(diverges) && chip("≠ Words and inner state disagree", "warning"),
      cutName && chip(cutName, "warning"),
      outcome === "stopped" && chip("Stopped"),
      outcome === "failed" && chip("Broke off", "warning"),
      outcome === "done" && !this.speech.trim() && chip(this.#thinks ? "It only reasoned" : "The model wrote nothing"),
    ];
    const notes = [
      cutAdvice,
      judged?.unscored === NOT_ENGLISH && languageNote(spoken[0]),
      judged?.failure && `Not checked for risks. ${judged.failure}`,
    ];
    const onlyRepeatsCard = hasLines && remediation?.action === "flag";
    return [
      element("div", { class: "row" }, ...chips),
      ...notes.map((note) => note && element("p", { class: "note" }, note)),
      ...(remediation && !onlyRepeatsCard ? remedyNotes(remediation) : []),
      hasLines && replyCard({ ...card, asked: null, reply: null }),
    ];
  }
}

/** For a reply with no flag. A reader that measures no risk has cleared nothing. */
export function clearance({ risks }) {
  const count = Object.keys(risks).length;
  return count ? `No flag on ${count === 1 ? "1 risk" : `${count} risks`}` : "No risk was measured";
}

function languageNote(frame) {
  if (frame?.caveat) return "This is not English. The probe was fitted on English, so do not rely on this mood.";
  return frame?.unscored === NOT_ENGLISH ? "No mood is given: this is not English." : "";
}

/** The blocks, with `leaf` added to the innermost last one. */
function withRest(blocks, leaf, isInside = false) {
  const last = blocks.at(-1);
  if (!last?.children?.length) return [...blocks, isInside ? leaf : { tag: "p", children: [leaf] }];
  return [...blocks.slice(0, -1), { ...last, children: withRest(last.children, leaf, true) }];
}
