// The Duet view: two personas' lines as they come, and what each line does to them.
import { $, chip, element, following } from "./dom.js";
import { inWords, signed, tint, title } from "./format.js";
import { Orb } from "./orb.js";
import { Runner } from "./runner.js";
import { events } from "./stream.js";
import { showTimeline } from "./timeline.js";

const SEEDS = 100_000;
const ENDINGS = { done: "Finished", stopped: "Stopped", failed: "Broke off" };

export function startDuet({ personas }) {
  const [form, log, progress] = [$("#duet-form"), $("#lines"), $("#duet-progress")];
  const { first, second, scenario, turns, seed, nudge, candidates } = form.elements;
  const runner = new Runner(form, $(".problem", form));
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
    };
    const cast = [first, second].map(({ value }) => ({ label: title(value), values: [] }));
    const count = () => cast[0].values.length;
    orbs.forEach((orb, at) => orb.show({}, cast[at].label, "Waiting"));
    showTimeline($("#duet-timeline"), cast, -1);
    log.replaceChildren();
    showStage(true);
    $("#duet-stage").scrollIntoView({ block: "nearest" });
    progress.textContent = `Writing line 1 of ${body.turns}…`;

    const outcome = await runner.run(async (signal) => {
      for await (const line of events("/api/v1/duet", body, signal)) {
        move(cast, orbs, line);
        following(log, () => log.append(said(line)));
        showTimeline($("#duet-timeline"), cast, count() - 1);
        progress.textContent = `Writing line ${line.turn + 1} of ${body.turns}…`;
      }
    });
    showStage(count() > 0);
    progress.textContent = count() ? `${ENDINGS[outcome]} after line ${count()}, with seed ${body.seed}.` : "";
  }

  [first, second].forEach((choice, at) => {
    const usual = ["hothead", "empath"][at];
    choice.append(...personas.map((name) => new Option(title(name), name, false, name === usual)));
  });
  $("#cast").append(...orbs.map(({ node }) => node));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (runner.idle) play();
  });
}

function showStage(shown) {
  $("#duet-stage").hidden = $("#duet-course").hidden = !shown;
  $("#duet-empty").hidden = shown;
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

function said({ turn, speaker, text, in_context, flags = [], turning = {}, nudged, rejected }) {
  const words =
    text === null
      ? element("i", { class: "muted" }, "Says nothing: every draft was rejected.")
      : tint(element("span", {}, text), in_context.valence ?? 0);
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
    element("p", { class: "said" }, words),
    element("div", { class: "row" }, ...notes),
  );
}
