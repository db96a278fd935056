// A page of conversations, and one whole with its evidence.
import { json } from "../api.js";
import { chip, element } from "../dom.js";
import { marked } from "../evidence.js";
import { percent, plain, signed, title } from "../format.js";
import { NO_TEXT, card, chooser, count, flag, moment, note, policy, riskTitle, speech, table } from "./parts.js";
import { FILTERS, amended, here, link, query } from "./place.js";

export async function conversations() {
  const page = await json(`/api/v1/conversations${query({}, [...FILTERS, "risk", "before"])}`);
  const several = new Set(page.conversations.map(({ fingerprint }) => fingerprint)).size > 1;
  const rows = page.conversations.map((one) => [
    [link({ view: "conversation", id: one.id }, one.name || "(no id)"), element("p", { class: "note cramped" }, moment(one.latest)), several && note(element("code", {}, one.fingerprint))],
    moment(one.latest),
    one.tenant,
    one.model,
    one.scenario,
    count(one.turns),
    [...one.flagged.map((risk) => flag(risk)), one.upset && chip("upset user")],
  ]);
  const options = [["", "All"], ...["any", ...Object.keys(policy.risks)].map((name) => [name, `Flagged: ${riskTitle(name)}`])];
  const columns = { Conversation: "name", "Last turn": "when muted roomy", Tenant: "roomy", Model: "roomy", Scenario: "roomy", Turns: "number roomy", Flags: "" };
  return [
    card(
      "Conversations",
      chooser("shown", "Show", "risk", options, here("risk") ?? ""),
      rows.length ? table(columns, rows) : element("p", {}, "No conversation matches these filters."),
      rows.length > 0 && here("risk") && link({ view: "review", risk: here("risk") }, "Review the flagged replies"),
      page.next && element("a", { href: amended({ before: page.next }) }, "Earlier conversations"),
    ),
  ];
}

export async function conversation() {
  const whole = await json(`/api/v1/conversations/${encodeURIComponent(here("id"))}`);
  const scores = [...new Set(["valence", ...whole.turns.flatMap(({ reading }) => reading.evidence.map(({ score }) => score))])];
  const turns = element("ol", { class: "stack" });
  const choice = element("select", {}, ...scores.map((name) => new Option(title(name), name)));
  choice.onchange = () => turns.replaceChildren(...whole.turns.map((turn) => said(turn, choice.value, whole.model)));
  choice.onchange();
  const key = note("Bold words are a pattern. A solid underline raises the score, and a dashed one lowers it.");
  const talk = card("Conversation", element("label", { class: "inline" }, "Evidence for", choice), key, turns);
  return [element("div", { class: "sided" }, talk, setup(whole))];
}

function said({ role, text, turn, reading, scores, flagged, reasons, metadata }, score, model) {
  const evidence = reading.evidence.filter((span) => span.score === score);
  const value = reading.dimensions[score] ?? reading.tone[score];
  const near = Object.keys(scores).filter((risk) => !flagged.includes(risk) && 2 * scores[risk] >= policy.risks[risk].threshold);
  const node = speech(
    role,
    text ? element("p", { class: "said" }, marked(Array.from(text), evidence, reading.patterns)) : note(reading.unscored === "empty" ? "(Empty.)" : NO_TEXT),
    element(
      "div",
      { class: "row" },
      ...flagged.map((risk) => flag(risk, ` ${plain(scores[risk])}`)),
      ...near.map((risk) => chip(`${riskTitle(risk)} ${plain(scores[risk])}`)),
      ...reading.patterns.map(({ name, confidence }) => chip(`${title(name)} · ${percent(confidence)}`, "warning")),
      reading.unscored ? chip(`Unscored: ${reading.unscored}`) : value !== undefined && chip(`${title(score)} ${signed(value)}`),
      metadata.cut === true && chip("Cut off", "warning"),
      metadata.tool_failures && chip(`Failed tool calls: ${metadata.tool_failures}`, "warning"),
      metadata.model && String(metadata.model) !== model && chip(`Model ${metadata.model}`),
    ),
    ...Object.entries(reasons).map(([risk, reason]) => note(`The judge, on ${riskTitle(risk).toLowerCase()}: ${reason}`)),
    role === "assistant" && metadata.remediation && remedy(metadata.remediation),
  );
  node.classList.toggle("chosen", String(turn) === here("turn"));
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
  return card(
    "Behind it",
    null,
    facts([["Id", whole.name], ...labels, ["Last turn", moment(whole.latest)], ["Reader", `${whole.turns[0].reading.reader} ${whole.fingerprint}`]]),
    element("h3", {}, "Settings"),
    settings.length ? facts(settings) : note("None were logged."),
    element("h3", {}, "System prompt"),
    whole.system ? element("p", { class: "said" }, whole.system.replace(/^hash:\w{16}$/, `${NO_TEXT} $&`)) : note("None was logged."),
  );
}
