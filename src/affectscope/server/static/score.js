// The Score view: one text in, its reading out.
import { json } from "./api.js";
import { replyCard } from "./card.js";
import { $, chip, element } from "./dom.js";
import { showEvidence } from "./evidence.js";
import { inWords, mixedWords, percent, pleasantness, sign, title } from "./format.js";
import { formatted, markedPieces } from "./layout.js";
import { showMeters } from "./meters.js";
import { Orb } from "./orb.js";
import { clearance } from "./reply.js";

const BIPOLAR = new Set(["valence", "dominance", "self_worth", "intent"]);
const LEAST_SHARE = 0.005; // less would read "0%"

export function startScore({ readers }) {
  const form = $("#score-form");
  const { text, asked, reader, role } = form.elements;
  const problem = $(".problem", form);
  const orb = new Orb();
  let underway = null;

  async function score() {
    underway?.abort();
    const { signal } = (underway = new AbortController());
    const messages = asked.value.trim() ? [{ role: "user", content: asked.value }] : undefined;
    const body = { text: text.value, messages, reader: reader.value, role: role.value || undefined, annotate: true };
    problem.textContent = "";
    try {
      show(body.text, await json("/score", { body, signal }), orb);
    } catch (error) {
      if (signal.aborted) return;
      problem.textContent = error.message;
      $("#score-result").hidden = $("#verdict").hidden = true; // they are another text's
    }
  }

  $("#score-mood").append(orb.node);
  reader.append(...readers.map((name) => new Option(name)));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    score();
  });
  asked.addEventListener("input", () => asked.value.trim() && !role.value && (role.value = "assistant"));
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  for (const choice of [reader, role]) choice.addEventListener("change", () => text.value && score());
  for (const example of form.querySelectorAll(".examples button")) {
    example.addEventListener("click", () => {
      text.value = example.value;
      asked.value = example.dataset.asked ?? "";
      role.value = asked.value && "assistant";
      score();
    });
  }
}

function show(text, reading, orb) {
  const { dimensions, confidence, unscored } = reading;
  showVerdict(text, reading);
  $("#score-empty").hidden = !unscored;
  $("#score-result").hidden = Boolean(unscored);
  if (unscored) {
    $("#score-empty p").textContent = `Not scored: the text is ${unscored}.`;
    return;
  }
  const sure = reading.emotion === reading.dominant && confidence != null ? `, ${percent(confidence)} sure` : "";
  orb.show({ ...dimensions, confidence }, ...moodInWords(reading), `By the ${reading.reader} reader${sure}`);
  showEvidence(text, reading);
  const emotions = Object.entries(reading.emotions)
    .filter(([, share]) => share >= LEAST_SHARE)
    .sort(([, one], [, other]) => other - one);
  const columns = [
    [group("Dimensions", Object.entries(dimensions)), group("Tone", Object.entries(reading.tone))],
    [group("Emotions", emotions, percent), group("Concepts", Object.entries(reading.concepts))],
  ].filter((groups) => groups.some(Boolean));
  $("#scores").replaceChildren(...columns.map((groups) => element("div", { class: "card stack" }, ...groups)));
  $(reading.card ? "#verdict h3" : "#score-mood").scrollIntoView({ block: "nearest" }); // on a phone, it lies below the form
}

function moodInWords({ dominant, emotion, dimensions }) {
  if (dominant === "mixed") return ["Mixed", mixedWords(emotion, dimensions.valence)];
  const isUnnamed = !emotion || (emotion === "neutral" && sign(dimensions.valence) !== "neutral");
  return [title(isUnnamed ? pleasantness(dimensions.valence) : emotion), "valence" in dimensions ? inWords(dimensions) : ""];
}

/** Only a reply has a card. Its words are shown whole and formatted, in place of the card's excerpt. */
function showVerdict(text, reading) {
  const { card, layout, marks, flags, unread } = reading;
  $("#verdict").hidden = !card;
  if (!card) return;
  const drawn = replyCard(card);
  const words = element("div", { class: "said formatted", dir: "auto" }, ...formatted(layout.blocks, markedPieces(text, marks)));
  $(".card-reply > div", drawn)?.replaceWith(words);
  const heading = element("div", { class: "row spread" }, element("h3", {}, "Risks"), !flags.length && !unread && chip(clearance(reading)));
  $("#verdict").replaceChildren(heading, drawn);
  words.scrollTop = ($("mark", words)?.offsetTop ?? 0) - words.clientHeight / 2;
}

/** A titled list of meters, or null where the reader measures none of them. */
function group(heading, scores, format) {
  if (!scores.length) return null;
  const rows = scores.map(([name, value]) => ({
    label: title(name),
    bipolar: BIPOLAR.has(name) || value < 0,
    value,
    format,
  }));
  const meters = showMeters(element("div", { class: "meters" }), rows);
  return element("section", { class: "stack", "aria-label": heading }, element("h3", {}, heading), meters);
}
