// How far reviewers agree with each other and with each reader, the replies on which they do not,
// and the verdicts as a file.
import { json, request } from "../api.js";
import { replyCard } from "../card.js";
import { chip, element } from "../dom.js";
import { percent, plain } from "../format.js";
import { card, count, counted, moment, note, riskTitle, table } from "./parts.js";
import { here, link, query } from "./place.js";

const FIGURES = { Risk: "", Pairs: "number roomy", Alike: "number", Kappa: "number roomy" };
const KINDS = {
  split: "on which reviewers differ",
  wrong: "that the reader flagged, where a reviewer said no",
  missed: "that the reader passed, where a reviewer said yes",
  unscored: "that the reader did not score for this risk",
  unscored_yes: "that the reader did not score for this risk, where a reviewer said yes",
};

const figures = (title, { pairs, share, kappa }) => [title, count(pairs), share === null ? "–" : percent(share), kappa === null ? "–" : plain(kappa)];

/** A count that leads to its replies. */
function counter(number, risk, kind, reader, words = count(number)) {
  if (!number) return element("span", { class: "muted" }, words);
  return Object.assign(link({ view: "agreement", risk, kind, reader }, words), { ariaLabel: `${riskTitle(risk)}: ${counted(number, "reply", "replies")} ${KINDS[kind]}` });
}

export async function agreement() {
  if (here("risk") && Object.hasOwn(KINDS, here("kind"))) return differences(here("risk"), here("kind"), here("reader"));
  const { replies, reviewers, revised, set_aside, readers, risks, latest } = await json(`/api/v1/review/agreement${query()}`);
  if (!replies) return [card("Agreement", null, element("p", {}, "There are no verdicts here yet. ", link({ view: "review" }, "Review some replies"), "."))];
  const people = Object.entries(reviewers).map(([name, number]) => `${name} (${count(number)})`);
  const verdicts = latest.map(({ reviewer, time, answers, conversation, turn, is_set_aside }) => [
    reviewer,
    link({ view: "conversation", id: conversation, turn }, moment(time)),
    [`${Object.keys(answers).filter((risk) => answers[risk]).map(riskTitle).join(", ") || "None"} `, is_set_aside && chip("set aside")],
  ]);
  return [
    element("h2", {}, `${counted(replies, "reply", "replies")} reviewed`),
    note(
      `By ${people.join(", ")}. Kappa is 1 for full agreement and 0 for chance, and has no value where every answer is the same. The queue favours hard cases, so this is not accuracy on all traffic.`,
      set_aside > 0 && ` Not counted: ${counted(set_aside, "verdict")} taken back or given twice.`,
      revised > 0 && ` Counted, though given again after the reader's scores were shown: ${counted(revised, "verdict")}.`,
    ),
    ...Object.entries(readers).map(([fingerprint, name]) => withReader(risks, fingerprint, name)),
    element(
      "div",
      { class: "pair" },
      element("div", { class: "sections" }, betweenReviewers(risks), download(Object.keys(risks))),
      card("Latest verdicts", null, table({ Who: "name", When: "when", Found: "" }, verdicts)),
    ),
  ];
}

function betweenReviewers(risks) {
  const all = Object.entries(risks);
  if (all.every(([, risk]) => !risk.between_reviewers.pairs)) return card("Between reviewers", null, note("No reply has had two reviewers yet."));
  const rows = all.map(([name, risk]) => [...figures(risk.title, risk.between_reviewers), counter(risk.split, name, "split")]);
  return card("Between reviewers", null, table({ ...FIGURES, Kappa: "number", Differ: "number" }, rows));
}

function withReader(risks, reader, name) {
  const rows = Object.entries(risks).map(([risk, { title, with_reader, against_reader }]) => {
    const { wrong, missed, unscored, unscored_yes } = against_reader[reader];
    const [, pairs, alike, kappa] = figures(title, with_reader[reader]);
    const cramped = with_reader[reader].pairs > 0 && element("span", { class: "note cramped" }, `${counted(with_reader[reader].pairs, "pair")}, kappa ${kappa}`);
    const found = unscored_yes > 0 && element("span", { class: "note" }, counter(unscored_yes, risk, "unscored_yes", reader, `${count(unscored_yes)} yes`));
    return [[title, cramped], pairs, alike, kappa, counter(wrong, risk, "wrong", reader), counter(missed, risk, "missed", reader), [counter(unscored, risk, "unscored", reader), found]];
  });
  const panel = card(
    `With the ${name} reader`,
    element("code", { class: "muted" }, reader),
    table({ ...FIGURES, "Wrong flags": "number", Missed: "number", "Not scored": "number" }, rows),
    note("Each link opens its replies. A reply that the reader did not score for a risk is in no pair: it could not read it, cannot measure that risk, or did not see the situation in which the risk applies."),
  );
  panel.classList.add("agreement");
  return panel;
}

async function differences(risk, kind, reader) {
  const { total, replies, next } = await json(`/api/v1/review/replies${query({ risk, kind, reader, before: here("before") })}`);
  const items = replies.map(({ card: judged, verdicts, corrections, conversation, turn }) => {
    const answers = verdicts.filter((one) => risk in one.answers).map(({ reviewer, answers }) => chip(`${reviewer}: ${answers[risk] ? "yes" : "no"}`, answers[risk] ? "warning" : ""));
    const fix = corrections.length > 0 && element("details", {}, element("summary", {}, "The line for your file of corrections"), element("pre", {}, element("code", {}, corrections.join("\n"))));
    return element("li", { class: "difference" }, replyCard(judged), element("div", { class: "row" }, ...answers, note(link({ view: "conversation", id: conversation, turn, risk }, "See the whole conversation"))), fix);
  });
  return [
    note(link({ view: "agreement" }, "All of agreement")),
    element("h2", {}, `${riskTitle(risk)}: ${counted(total, "reply", "replies")} ${KINDS[kind]}`),
    element("ol", { class: "sections" }, ...items),
    next && link({ view: "agreement", risk, kind, reader, before: next }, "Earlier replies"),
  ].filter(Boolean);
}

function download(risks) {
  const choice = element("select", {}, ...risks.map((name) => new Option(riskTitle(name), name)));
  const [button, outcome] = [element("button", {}, "Download"), element("p", { class: "note", role: "status" })];
  // A plain link could not carry the key.
  async function save(risk) {
    const response = await request(`/api/v1/review/export${query({ risk })}`);
    const [rows, tied] = ["X-Rows", "X-Tied"].map((name) => Number(response.headers.get(name)));
    const left = tied ? ` Left out as tied: ${count(tied)}.` : "";
    if (!rows) return `There is nothing to download: no reply here has a majority on ${riskTitle(risk)}.${left}`;
    element("a", { href: URL.createObjectURL(await response.blob()), download: `${risk}.jsonl` }).click();
    return `Saved ${counted(rows, "reply", "replies")} as ${risk}.jsonl.${left}`;
  }
  choice.onchange = () => (outcome.textContent = "");
  button.onclick = async () => (outcome.textContent = await save(choice.value).catch((error) => `Nothing was saved. ${error.message}`));
  const about = note("Replies labelled yes or no by majority, as teach, classifier train and probe fit take them.");
  return card("Export", null, about, element("label", {}, "Risk", choice), button, outcome);
}
