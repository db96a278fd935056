// What the server did about a reply that showed a risk, in words.
import { chip, element } from "./dom.js";
import { title } from "./format.js";

const DONE = { regenerate: "written again", rewrite: "rewritten", clamp: "steered", replace: "replaced" };

function headline({ action, outcome, dry_run }) {
  if (outcome === "flagged") return "Flagged";
  if (outcome === "dry_run") return `Dry run: it would have been ${DONE[action]}`;
  if (outcome === "mended") return title(DONE[action]);
  if (outcome === "unmended") return "Not mended";
  return action !== "flag" && !dry_run ? "Replaced with a fixed reply" : "Not checked";
}

/** A row of chips and a line of reasons, for a `remediation` event. */
export function remedyNotes(report) {
  const { outcome, reason, attempts, remaining, steering = [], disclosure } = report;
  const changed = !["flagged", "dry_run"].includes(outcome);
  const chips = [
    chip(headline(report), "warning"),
    ...steering.map(({ direction }) => chip(`Held in range: ${direction}`, "warning")),
    attempts && chip(attempts === 1 ? "1 new draft" : `${attempts} new drafts`),
  ];
  const sentences = [
    changed && outcome !== "unchecked" ? `In the first draft: ${reason}` : reason,
    changed && remaining.length && `It still shows: ${remaining.map(title).join(", ")}.`,
    disclosure,
  ];
  return [
    element("div", { class: "row" }, ...chips),
    element("p", { class: "note remedy" }, sentences.filter(Boolean).join(" ")),
  ];
}
