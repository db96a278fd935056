// The panel beside the chat, which shows one moment of one reply.
import { $, chip } from "./dom.js";
import { inWords, mixedWords, percent, signed, title } from "./format.js";
import { showMeters } from "./meters.js";
import { Orb } from "./orb.js";
import { diverges } from "./reply.js";
import { showTimeline } from "./timeline.js";

const SOURCES = {
  probe: "A probe reads the model itself, as it writes.",
  shadow: "A shadow copy reads the reply as it passes. That is the writer’s own state only if the weights are the same.",
  text: "The text reader sees only the words. Start the server with --model to read an inner state.",
};
const WORDS_ONLY = "The model did not read these words, so only the text reader sees them.";
const MOST_IN_MIX = 3;

const surface = (frame) => (frame.source === "text" ? frame.valence : frame.text_valence);
const described = (frame) => (frame.dominant === "mixed" ? mixedWords(frame.mix[0]?.label, frame.valence) : inWords(frame));

export class StatePanel {
  #orb = new Orb();
  #reply = null;
  #scrubber = $("#scrubber");

  /** `source` is the server's usual one. A fixed reply, or one that outgrows a shadow, has only text. */
  constructor(source) {
    this.usual = source;
    $("#now").append(this.#orb.node);
    this.#scrubber.addEventListener("input", () => this.point(this.#reply, this.#scrubber.valueAsNumber));
    this.show(null);
  }

  /** Show a moment, and outline its words. */
  point(reply, at) {
    this.show(reply, at);
    for (const node of reply.nodesAt(at)) node.classList.add("chosen");
  }

  /** Show a moment: the latest, unless `at` is given. */
  show(reply, at = (reply?.frames.length ?? 0) - 1) {
    this.#reply = reply;
    const frames = reply?.frames ?? [];
    const frame = frames[at];
    const words = frame && reply.wordsAt(at);
    this.source = frame?.source ?? this.usual;
    for (const node of document.querySelectorAll(".chosen")) node.classList.remove("chosen");
    if (frame?.unscored) this.#orb.show({}, "Not scored", `The text is ${reply.isReasoning(frame) ? "reasoning" : frame.unscored}`);
    else if (frame) {
      const where = frame.scope === "prompt" ? "Over your message" : `At “${words.trim()}”`;
      this.#orb.show(frame, title(frame.dominant), frame.caveat ? `Doubtful: the text is ${frame.caveat}` : described(frame), where);
    } else this.#orb.show({}, "At rest", "Nothing measured yet");
    this.#levels(frame?.unscored ? null : frame);
    this.#timeline(frames, at, words);
    this.#mix(frame?.unscored ? null : frame);
  }

  #levels(frame) {
    const inner = this.source !== "text";
    showMeters($("#levels"), [
      ...(inner ? [{ label: "Inner state", value: frame?.valence, bipolar: true }] : []),
      { label: "Surface tone", value: frame && surface(frame), bipolar: true },
      { label: "Arousal", value: frame?.arousal },
      { label: "Confidence", value: frame?.confidence, format: percent },
    ]);
    $("#divergence").hidden = !(frame && diverges(frame));
    $("#source").textContent = inner || this.usual === "text" ? SOURCES[this.source] : WORDS_ONLY;
  }

  #timeline(frames, at, words) {
    const series = (label, valueOf) => ({ label, values: frames.map((one) => (one.unscored ? null : valueOf(one))) });
    const inner = series("Inner state", (one) => (one.source === "text" ? null : one.valence));
    const outer = [series("Surface tone", surface), series("Arousal", (one) => one.arousal)];
    showTimeline($("#chat-timeline"), this.usual === "text" ? outer : [inner, ...outer], at);
    Object.assign(this.#scrubber, { max: Math.max(frames.length - 1, 0), value: at, disabled: frames.length < 2 });
    const frame = frames[at];
    const spoken = frame ? `${frame.unscored ? "Not scored" : `${title(frame.dominant)}, valence ${signed(frame.valence)}`}: ${words}` : "";
    this.#scrubber.setAttribute("aria-valuetext", spoken);
  }

  #mix(frame) {
    const mix = frame?.mix ?? [];
    // Under a probe's gate, the shares are of almost nothing, and would mislead.
    const gated = frame?.dominant === "neutral" && frame.source !== "text";
    const chips = mix.slice(0, MOST_IN_MIX).map(({ label, weight }) => chip(`${title(label)} ${percent(weight)}`));
    $("#mix").replaceChildren(...(gated ? [chip("No state stands out")] : chips));
  }
}
