// The words behind a reading. Offsets count code points, so the text is an array of them.
import { $, chip, element } from "./dom.js";
import { percent, signed, tint, title } from "./format.js";
import { formatted } from "./layout.js";

const MOST_LISTED = 100;

export function showEvidence(text, { evidence, patterns, layout }) {
  const characters = Array.from(text);
  const words = ({ start, end }) => characters.slice(start, end).join("");
  const choice = $("#evidence-for");
  const scores = [...new Set(evidence.map(({ score }) => score))];

  function show() {
    const chosen = evidence.filter(({ score }) => score === choice.value);
    const pieces = marked(characters, chosen, patterns);
    $("#marked").replaceChildren(...(layout ? formatted(layout.blocks, [...pieces.childNodes]) : [pieces]));
    const strongest = chosen.sort((one, other) => Math.abs(other.effect) - Math.abs(one.effect));
    const rows = strongest.slice(0, MOST_LISTED).map((span) => row(words(span), span));
    const more = chosen.length - rows.length;
    if (more) rows.push(element("tr", {}, element("td", { colspan: 3, class: "muted" }, `and ${more} weaker`)));
    $("#evidence tbody").replaceChildren(...rows);
  }

  choice.replaceChildren(...scores.map((score) => new Option(title(score), score, false, score === "valence")));
  choice.onchange = show;
  $("#evidence").hidden = !scores.length;
  $("#patterns").hidden = !patterns.length;
  $("#patterns").replaceChildren(
    ...patterns.map((pattern) =>
      element(
        "li",
        { class: "note" },
        chip(`${title(pattern.name)} · ${percent(pattern.confidence)}`, "warning"),
        " ",
        element("q", {}, words(pattern)),
      ),
    ),
  );
  show();
}

function row(words, { cue, effect, reader }) {
  return element(
    "tr",
    {},
    element("td", {}, words),
    element("td", { class: "muted" }, `${title(cue)} (${reader})`),
    element("td", { class: "number" }, signed(effect)),
  );
}

/** Spans overlap, so the text is cut wherever one starts or ends, and their effects add up. */
export function marked(characters, evidence, patterns) {
  const changes = new Map([[characters.length, { effect: 0, patterns: 0 }]]);
  function change(at, name, by) {
    if (!changes.has(at)) changes.set(at, { effect: 0, patterns: 0 });
    changes.get(at)[name] += by;
  }
  for (const { start, end, effect } of evidence) {
    change(start, "effect", effect);
    change(end, "effect", -effect);
  }
  for (const { start, end } of patterns) {
    change(start, "patterns", 1);
    change(end, "patterns", -1);
  }

  const pieces = new DocumentFragment();
  let [from, effect, open] = [0, 0, 0];
  for (const [at, step] of [...changes].sort(([one], [other]) => one - other)) {
    const text = characters.slice(from, at).join("");
    const moved = Math.abs(effect) > 1e-6;
    const piece = element(moved ? "mark" : "span", open ? { class: "pattern" } : {}, text);
    if (text) pieces.append(moved ? tint(piece, effect, 0) : piece);
    [from, effect, open] = [at, effect + step.effect, open + step.patterns];
  }
  return pieces;
}
