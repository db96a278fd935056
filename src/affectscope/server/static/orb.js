// Colour follows valence, motion follows arousal, and sharpness follows confidence.
import { element } from "./dom.js";
import { sign, strength } from "./format.js";

const stillness = matchMedia("(prefers-reduced-motion: reduce)");

/** An orb with a name, a description and a note, so that it never speaks by colour alone. */
export class Orb {
  constructor() {
    const [halo, shell, core] = [element("i"), element("i"), element("i")];
    this.orb = element("div", { class: "orb", "aria-hidden": "true" }, halo, shell, core);
    this.captions = ["mood-name", "", "note"].map((name) => element("p", { class: name }));
    this.node = element("div", { class: "mood" }, this.orb, element("div", {}, ...this.captions));
    const forever = { iterations: Infinity };
    this.motions = [
      halo.animate({ rotate: ["0turn", "1turn"] }, { ...forever, duration: 16000 }),
      shell.animate({ rotate: ["1turn", "0turn"] }, { ...forever, duration: 11000 }),
      core.animate({ scale: [0.96, 1.04] }, { ...forever, duration: 2600, direction: "alternate", easing: "ease-in-out" }),
    ];
    const obey = () => this.motions.forEach((motion) => (stillness.matches ? motion.pause() : motion.play()));
    stillness.addEventListener("change", obey);
    obey();
  }

  show({ valence = 0, arousal = 0.25, confidence }, ...captions) {
    const { style } = this.orb;
    style.setProperty("--pole", `var(--${sign(valence, 0)}-glow)`);
    style.setProperty("--strength", strength(valence) ** 0.7);
    style.setProperty("--confidence", confidence ?? 0.8);
    for (const motion of this.motions) motion.playbackRate = 0.5 + 6 * arousal ** 2;
    this.captions.forEach((caption, at) => (caption.textContent = captions[at] ?? ""));
  }
}
