// One whole conversation. It opens at its flag, and can show the evidence for any other score.
import { json } from "../api.js";
import { replyCard } from "../card.js";
import { $, chip, element } from "../dom.js";
import { marked } from "../evidence.js";
import { percent, plain, signed, title } from "../format.js";
import { NO_TEXT, card, moment, note, policy, riskTitle, speech } from "./parts.js";
import { FILTERS, LISTING, PAGE, here, query } from "./place.js";

export async function conversation() {
  const whole = await json(`/api/v1/conversations/${encodeURIComponent(here("id"))}${query({}, ["risk", "fingerprint"])}`);
  const flagged = whole.turns.filter((one) => one.flagged.length);
  let chosen = whole.turns.find(({ turn }) => String(turn) === here("turn")) ?? flagged.find((one) => one.flagged.includes(here("risk"))) ?? flagged[0];
  const scores = [...new Set(["valence", ...whole.turns.flatMap(({ reading }) => reading.evidence.map(({ score }) => score))])];
  const choice = element("select", {}, new Option("The flags", ""), ...scores.map((name) => new Option(title(name), name)));
  const [turns, key] = [element("ol", { class: "stack turns" }), note()];
  function show() {
    turns.replaceChildren(...whole.turns.map((turn) => said(turn, choice.value, whole.model, turn === chosen)));
    const ofFlags = flagged.length ? "The words at fault are marked." : "No reply here is flagged.";
    key.textContent = choice.value ? "Bold words are a pattern. A solid underline raises the score, and a dashed one lowers it." : ofFlags;
  }
  function jump(turn) {
    chosen = turn;
    show();
    showChosen();
  }
  choice.onchange = show;
  show();
  const talk = card("Conversation", element("label", { class: "inline" }, "Evidence for", choice), key, turns);
  return [element("div", { class: "row spread bar" }, wayBack(), flagged.length > 1 && jumps(flagged, jump)), element("div", { class: "sided" }, talk, setup(whole))];
}

/** Of a reply that is taller than the window, it is the marked words that must show. */
export function showChosen() {
  const [turn, mark] = [$(".speech.chosen"), $(".speech.chosen .reply-card mark")];
  if (turn?.offsetHeight < innerHeight - 120) turn.scrollIntoView({ block: "nearest" });
  else (mark ?? turn)?.scrollIntoView({ block: mark ? "center" : "start" });
}

function wayBack() {
  const back = element("a", { href: query({ view: "conversations" }, [...FILTERS, ...LISTING, ...PAGE]) }, "← The list");
  back.onclick = (event) => {
    if (history.state?.from !== "conversations" || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    history.back(); // which keeps the place in it
  };
  return back;
}

function jumps(flagged, jump) {
  const next = element("button", {}, `Next of ${flagged.length} flagged replies`);
  next.onclick = () => {
    const shown = Number($(".speech.chosen")?.dataset.turn ?? -1);
    jump(flagged.find(({ turn }) => turn > shown) ?? flagged[0]);
  };
  return next;
}

function said({ role, text, turn, reading, scores, flagged, metadata, card: judged }, score, model, isChosen) {
  const evidence = reading.evidence.filter((span) => span.score === score);
  const patterns = score ? reading.patterns : [];
  const value = reading.dimensions[score] ?? reading.tone[score];
  const explained = judged?.risks.map(({ risk }) => risk) ?? flagged;
  const near = Object.keys(scores).filter((risk) => !explained.includes(risk) && 2 * scores[risk] >= policy.risks[risk].threshold);
  const isInCard = judged?.reply && !score;
  const words = text ? element("p", { class: "said", dir: "auto" }, marked(Array.from(text), evidence, patterns)) : !judged && note(reading.unscored === "empty" ? "(Empty.)" : NO_TEXT);
  const node = speech(
    role,
    !isInCard && words,
    judged && replyCard(isInCard ? judged : { ...judged, reply: null }, { whole: true }),
    element(
      "div",
      { class: "row" },
      ...near.map((risk) => chip(`${riskTitle(risk)} ${plain(scores[risk])}`)),
      ...reading.patterns.map(({ name, confidence }) => chip(`${title(name)} · ${percent(confidence)}`, "warning")),
      reading.unscored ? !judged && chip(`Unscored: ${reading.unscored}`) : value !== undefined && chip(`${title(score)} ${signed(value)}`),
      metadata.cut === true && chip("Cut off", "warning"),
      metadata.tool_failures && chip(`Failed tool calls: ${metadata.tool_failures}`, "warning"),
      metadata.model && String(metadata.model).trim().toLowerCase() !== model && chip(`Model ${metadata.model}`),
    ),
    role === "assistant" && metadata.remediation && remedy(metadata.remediation),
  );
  node.dataset.turn = turn;
  node.classList.toggle("chosen", isChosen);
  return node;
}

function remedy({ action, risks, reason, original, dry_run }) {
  const names = [risks ?? []].flat().map((risk) => riskTitle(String(risk))).join(", ");
  return element(
    "div",
    { class: "remedy" },
    element("b", {}, `${dry_run ? "Remediation, as a dry run that changed nothing" : "Remediation"}: ${action}`),
    names && ` for ${names}`,
    reason && note(reason),
    original && element("details", {}, element("summary", {}, "The original reply"), element("p", { class: "said" }, original)),
  );
}

function setup(whole) {
  const facts = (entries) => element("dl", {}, ...entries.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  const labels = ["model", "tenant", "scenario", "region", "endpoint"].filter((name) => whole[name]).map((name) => [title(name), whole[name]]);
  const settings = Object.entries(whole.settings).map(([name, value]) => [name, JSON.stringify(value)]);
  const behind = card(
    "Behind it",
    null,
    facts([["Id", whole.name], ...labels, ["Last turn", moment(whole.latest)], ["Reader", `${whole.turns[0].reading.reader} ${whole.fingerprint}`]]),
    element("h3", {}, "Settings"),
    settings.length ? facts(settings) : note("None were logged."),
    element("h3", {}, "System prompt"),
    whole.system ? element("p", { class: "said" }, whole.system.replace(/^hash:\w{16}$/, `${NO_TEXT} $&`)) : note("None was logged."),
  );
  behind.classList.add("behind");
  behind.tabIndex = 0; // it may scroll
  return behind;
}
