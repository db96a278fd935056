// Scores as words, numbers and tints.

const FLAT = 0.1; // flat text lies within this of zero
const VIVID = 0.6; // plain good or bad news is near full colour

export const plain = (value) => value.toFixed(2);
export const percent = (share) => `${Math.round(share * 100)}%`;

export function signed(value) {
  const digits = plain(Math.abs(value));
  return Number(digits) ? (value < 0 ? "−" : "+") + digits : digits;
}

/** "SELF_BLAME" and "self_worth" become "Self blame" and "Self worth". */
export function title(name) {
  const words = name.replaceAll("_", " ").toLowerCase();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export const sign = (value, flat = FLAT) => (value > flat ? "positive" : value < -flat ? "negative" : "neutral");
export const strength = (value) => Math.min(1, Math.abs(value) / VIVID);
export const pleasantness = (valence) =>
  ({ positive: "pleasant", negative: "unpleasant", neutral: "even" })[sign(valence)];

export function inWords({ valence = 0, arousal = 0.25 }) {
  const energy = arousal > 0.65 ? "high" : arousal > 0.35 ? "some" : "low";
  return `${title(pleasantness(valence))}, with ${energy} energy`;
}

/** For a leading state whose valence lies on the other side of zero. */
export const mixedWords = (state, valence) =>
  `${title(state ?? "one state")} leads, yet it leans ${valence > 0 ? "pleasant" : "unpleasant"}`;

export function tint(node, value, flat = FLAT) {
  node.classList.add("tint");
  node.dataset.sign = sign(value, flat);
  node.style.setProperty("--strength", Math.abs(value) > flat ? Math.max(0.25, strength(value)) : 0);
  return node;
}
