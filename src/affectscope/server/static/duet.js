// The Duet view: two personas' lines as they come, and what each line does to them.
import { $, chip, element, following } from "./dom.js";
import { inWords, signed, tint, title } from "./format.js";
import { formatted } from "./layout.js";
import { Orb } from "./orb.js";
import { Runner } from "./runner.js";
import { showTimeline } from "./timeline.js";

const SEEDS = 100_000;
const ENDINGS = { done: "Finished", stopped: "Stopped", failed: "Broke off" };

export function startDuet(service) {
  const [form, log, progress] = [$("#duet-form"), $("#lines"), $("#duet-progress")];
  const { first, second, scenario, turns, seed, nudge, candidates, max_tokens } = form.elements;
  const runner = new Runner(form, $(".problem", form), service);
  const orbs = [new Orb(), new Orb()];

  async function play() {
    const body = {
      first: first.value,
      second: second.value,
      scenario: scenario.value,
      turns: turns.valueAsNumber,
      seed: seed.value ? seed.valueAsNumber : Math.floor(Math.random() * SEEDS),
      nudge: nudge.value.trim() || undefined,
      candidates: candidates.valueAsNumber,
      max_tokens: max_tokens.valueAsNumber,
    };
    const cast = [first, second].map(({ value }) => ({ label: title(value), values: [] }));
    const count = () => cast[0].values.length;
    const before = progress.textContent;
    progress.textContent = `Writing line 1 of ${body.turns}…`;

    const outcome = await runner.run("/api/v1/duet", body, (line) => {
      if (!count()) setStage(cast, orbs); // only now, so that a refusal leaves the last duet
      move(cast, orbs, line);
      following(log, () => log.append(said(line)));
      showTimeline($("#duet-timeline"), cast, count() - 1);
      progress.textContent = `Writing line ${Math.min(line.turn + 1, body.turns)} of ${body.turns}…`;
    });
    progress.textContent = count() ? `${ENDINGS[outcome]} after line ${count()}, with seed ${body.seed}.` : before;
  }

  [first, second].forEach((choice, at) => {
    const usual = ["hothead", "empath"][at];
    choice.append(...service.personas.map((name) => new Option(title(name), name, false, name === usual)));
  });
  $("#cast").append(...orbs.map(({ node }) => node));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (runner.idle) play();
  });
}

function setStage(cast, orbs) {
  orbs.forEach((orb, at) => orb.show({}, cast[at].label, "Waiting"));
  $("#lines").replaceChildren();
  $("#duet-stage").hidden = $("#duet-course").hidden = false;
  $("#duet-empty").hidden = true;
  $("#duet-stage").scrollIntoView({ block: "nearest" });
}

/** The first persona has the odd turns. A line that was never said leaves both as they were. */
function move(cast, orbs, { turn, speaker, listener, states }) {
  const names = turn % 2 ? [speaker, listener] : [listener, speaker];
  cast.forEach((one, at) => {
    const state = states?.[names[at]];
    one.values.push(state?.valence ?? one.values.at(-1));
    if (!state) return;
    one.label = names[at];
    orbs[at].show(state, one.label, inWords(state), `Valence ${signed(state.valence)}`);
  });
}

function said({ turn, speaker, text, layout, in_context, flags = [], turning = {}, nudged, rejected }) {
  const words =
    text === null
      ? [element("i", { class: "muted" }, "Says nothing: every draft was rejected.")]
      : formatted(layout.blocks, [tint(element("span", {}, text), in_context.valence ?? 0)]);
  const notes = [
    ...flags.map((flag) => chip(title(flag))),
    ...Object.entries(turning).map(([name, way]) => chip(`${way === "up" ? "↑" : "↓"} ${name} turns ${way}`)),
    nudged && chip("Nudged"),
    rejected.length && chip(`Drafts rejected: ${rejected.length}`, "warning"),
  ];
  return element(
    "div",
    { class: `turn ${turn % 2 ? "first" : "second"}` },
    element("p", { class: "note" }, speaker),
    element("div", { class: "said formatted" }, ...words),
    element("div", { class: "row" }, ...notes),
  );
}
