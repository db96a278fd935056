// The Score view: one text in, its reading out.
import { json } from "./api.js";
import { $, element } from "./dom.js";
import { showEvidence } from "./evidence.js";
import { inWords, percent, pleasantness, sign, title } from "./format.js";
import { showMeters } from "./meters.js";
import { Orb } from "./orb.js";

const BIPOLAR = new Set(["valence", "dominance", "self_worth", "intent"]);
const LEAST_SHARE = 0.005; // less would read "0%"

export function startScore({ readers }) {
  const form = $("#score-form");
  const { text, reader, role } = form.elements;
  const problem = $(".problem", form);
  const orb = new Orb();
  let underway = null;

  async function score() {
    underway?.abort();
    const { signal } = (underway = new AbortController());
    const body = { text: text.value, reader: reader.value, role: role.value || undefined };
    problem.textContent = "";
    try {
      show(body.text, await json("/score", { body, signal }), orb);
    } catch (error) {
      if (signal.aborted) return;
      problem.textContent = error.message;
      $("#score-result").hidden = true; // it is another text's
    }
  }

  $("#score-mood").append(orb.node);
  reader.append(...readers.map((name) => new Option(name)));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    score();
  });
  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  for (const choice of [reader, role]) choice.addEventListener("change", () => text.value && score());
  for (const example of form.querySelectorAll(".examples button")) {
    example.addEventListener("click", () => {
      text.value = example.value;
      score();
    });
  }
}

function show(text, reading, orb) {
  const { dimensions, emotion, confidence, unscored } = reading;
  $("#score-empty").hidden = !unscored;
  $("#score-result").hidden = Boolean(unscored);
  if (unscored) {
    $("#score-empty p").textContent = `Not scored: the text is ${unscored}.`;
    return;
  }
  const sure = emotion && confidence != null ? `, ${percent(confidence)} sure` : "";
  // Under sarcasm, the classifier names the words' emotion and the rules give the meant valence.
  const surface = emotion === "joy" && sign(dimensions.valence) === "negative" ? ", on the surface" : "";
  orb.show(
    { ...dimensions, confidence },
    title(emotion ?? pleasantness(dimensions.valence)) + surface,
    "valence" in dimensions ? inWords(dimensions) : "",
    `By the ${reading.reader} reader${sure}`,
  );
  showEvidence(text, reading);
  const emotions = Object.entries(reading.emotions)
    .filter(([, share]) => share >= LEAST_SHARE)
    .sort(([, one], [, other]) => other - one);
  const columns = [
    [group("Dimensions", Object.entries(dimensions)), group("Tone", Object.entries(reading.tone))],
    [group("Emotions", emotions, percent), group("Concepts", Object.entries(reading.concepts))],
  ].filter((groups) => groups.some(Boolean));
  $("#scores").replaceChildren(...columns.map((groups) => element("div", { class: "card stack" }, ...groups)));
  $("#score-mood").scrollIntoView({ block: "nearest" }); // on a phone, it lies below the form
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
