// The card of a judged reply, from the JSON of risks/cards.py. It needs /static/card.css.
// core/templates/card.html draws the same markup for reports, and a test compares them.
import { element } from "./dom.js";

// Rounded down, so that a score under its threshold never shows as equal to it.
const figure = (value) => (Math.floor(value * 100 + 0.000001) / 100).toFixed(2);

/** Runs as nodes, with the words at fault marked. A page may use it inside a bubble of its own. */
export const markedRuns = (runs) =>
  runs.map(({ text, risks }) => (risks.length ? element("mark", { "data-risks": risks.join(", ") }, text) : text));

function words({ runs, whole }, who, kind, noun, showsWhole) {
  const paragraph = (shown) => element("p", { dir: "auto" }, ...markedRuns(shown));
  const rest = whole && !showsWhole && element("details", {}, element("summary", {}, `The whole ${noun}`), paragraph(whole));
  return element(
    "div",
    { class: `card-words ${kind}` },
    element("b", { class: "card-who" }, who),
    element("div", {}, paragraph((showsWhole && whole) || runs), rest),
  );
}

function riskLine({ risk, title, meaning, outcome, score, threshold, note, reason, correction }) {
  const figures = [outcome, score !== null && `score ${figure(score)}`, threshold !== null && `threshold ${figure(threshold)}`];
  return element(
    "li",
    { "data-risk": risk, "data-outcome": outcome },
    element(
      "p",
      {},
      element("b", { class: "card-risk" }, title),
      " ",
      element("span", { class: "card-score" }, figures.filter(Boolean).join(", ")),
      ` ${[meaning, note].filter(Boolean).join(" ")}`,
    ),
    reason && element("p", {}, element("b", {}, "The judge:"), ` ${reason}`),
    correction &&
      element(
        "details",
        { class: "card-correction" },
        element("summary", {}, "Wrongly flagged?"),
        element(
          "p",
          {},
          "Add this line to your corrections file: ",
          element("code", {}, correction),
          " To cover these words after any message, write * for the id's second half.",
        ),
      ),
  );
}

/** `whole` shows a long reply in full, and not only the words round each mark. */
export function replyCard({ where, asked, reply, notes, risks }, { who = "Reply", whole = false } = {}) {
  return element(
    "article",
    { class: "reply-card" },
    where && element("p", { class: "card-where" }, where),
    asked && words(asked, "User", "card-asked", "message", false),
    reply && words(reply, who, "card-reply", "reply", whole),
    ...notes.map((note) => element("p", { class: "card-note" }, note)),
    risks.length && element("ul", { class: "card-risks" }, ...risks.map(riskLine)),
  );
}
