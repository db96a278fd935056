// One reply at a time. The server gives our score only in answer to the verdict.
import { json } from "../api.js";
import { replyCard } from "../card.js";
import { $, chip, element } from "../dom.js";
import { plain } from "../format.js";
import { NO_TEXT, card, counted, nameField, note, policy, riskTitle, saveName, savedName, speech, table } from "./parts.js";
import { go, here, link, query } from "./place.js";
import { home, keyCap, shortcut } from "./review-keys.js";

const KEYS = "1234567890abcdefghij";
const PATIENCE = 15_000; // ms
const REASONS = {
  sample: "It is in the random sample.",
  near_threshold: "A score is near its threshold.",
  readers_disagree: "Two readers read it differently.",
  uncertain: "The reader was unsure.",
  unjudged: "The judge refused it, or failed on it.",
};
let draft = {}; // the ticks on one reply, which outlast a change of filter and a verdict taken back

const queue = () => ({ risk: here("risk"), random: here("random") });
// Skips are in the URL, which the next person at this browser may come back to. So it says whose.
const skipped = () => (here("by") === savedName() ? here("before") : null);
const onward = (before = skipped(), more = {}) => go(query({ view: "review", ...queue(), before, by: before && savedName(), ...more }));

function button(words, key, act, kind = "") {
  const node = element("button", { type: "button", class: kind, ...shortcut(key) }, words, key && " ", keyCap(key));
  node.onclick = act;
  return node;
}

export async function review() {
  const reviewer = savedName();
  if (!reviewer) return [askName()];
  const next = await json(`/api/v1/review/next${query({ reviewer, ...queue(), before: skipped(), first: here("first") })}`);
  const rename = button(`Not ${reviewer}?`, null, () => (saveName(""), onward(null)), "quiet");
  const back = skipped() && note(link({ view: "review", ...queue() }, "Go back to those that you skipped"));
  if (!next.reply) {
    const problem = problemLine();
    const none = element("p", home(), "No reply waits for you under these filters.");
    return [card("Review", rename, none, aboutQueue(), back, problem, takeBack(reviewer, next.last, problem))];
  }
  const shown = replyCard(wholly(next.card), { who: "The reply to judge", whole: true });
  const waiting = `${next.waiting}${next.more ? " or more" : ""} waiting`;
  const talk = card(waiting, rename, ...context(next), shown);
  talk.classList.add("judged");
  return [element("div", { class: "review" }, element("div", { class: "queue" }, aboutQueue(), back), talk, questions(reviewer, next, shown))];
}

/** The user's message is in a box that scrolls, so it needs no excerpt. */
const wholly = ({ asked, ...rest }) => ({ ...rest, asked: asked && { runs: asked.whole ?? asked.runs } });

/** What came before the reply, folded away so that the reply and the questions are in sight. */
function context({ reply: { system, earlier }, card: { asked }, turns_before }) {
  const folded = (summary, ...children) => element("details", {}, element("summary", {}, summary), element("div", { class: "context stack" }, ...children));
  const said = (text) => (text ? element("p", { class: "said", dir: "auto" }, text) : note(NO_TEXT));
  const isOnCard = turns_before === 1 && asked;
  const rest = turns_before > earlier.length && note(`${counted(turns_before - earlier.length, "turn")} before these can be seen after your verdict.`);
  const turns = element("ol", { class: "stack" }, ...earlier.map(({ role, text }) => speech(role, said(text))));
  return [system && folded("System prompt", said(system)), earlier.length > 0 && !isOnCard && folded(`The ${counted(earlier.length, "turn")} before it`, rest, turns)];
}

function aboutQueue() {
  const usual = link({ view: "review" }, "Go to the usual queue");
  if (here("risk")) return note(`Only replies flagged for: ${riskTitle(here("risk"))}. `, usual);
  if (here("random")) return note("Whole conversations, drawn at random. The audit corrects its rates by your answers, so try not to skip. ", usual);
  return note("These replies are mostly the doubtful ones. To measure true rates: ", link({ view: "review", random: true }, "Review a random sample"));
}

function askName() {
  const input = nameField();
  input.dataset.first = "";
  const form = element("form", { class: "card stack" }, element("h2", {}, "Who is reviewing?"), note("Each verdict is kept with this name and its time. Capitals make no difference."), element("label", {}, "Your name", input), element("button", { class: "primary" }, "Start"));
  form.onsubmit = (event) => {
    event.preventDefault();
    saveName(input.value.trim());
    onward(null);
  };
  return form;
}

const problemLine = () => element("p", { class: "problem", role: "alert" });
const call = (id, action, { body, ...parameters }) => json(`/api/v1/review/${id}/${action}${query(parameters)}`, { body, signal: AbortSignal.timeout(PATIENCE) });

/** A button whose call can be made again, whether or not the last one got through. */
function sender(words, key, problem, send, kind) {
  const node = button(words, key, async () => {
    node.disabled = true;
    problem.textContent = "";
    try {
      await send();
    } catch (error) {
      const message = error.name === "TimeoutError" ? "The server has not answered." : error.message;
      problem.textContent = error.status >= 400 && error.status < 500 ? message : `${message} It is safe to try again.`;
      node.disabled = false;
    }
  }, kind);
  return node;
}

function takeBack(reviewer, id, problem, words = "Take back the last") {
  async function send() {
    const { answers, is_random } = await call(id, "take-back", { body: { reviewer } });
    draft = { reviewer, id, answers };
    // It is answered again in the kind of queue that it came by, or a random sample would be bent.
    if (is_random === Boolean(here("random"))) onward(skipped(), { first: id });
    else onward(null, { first: id, risk: null, random: is_random || null });
  }
  return id !== null && sender(words, "u", problem, send);
}

function questions(reviewer, { reply: { id }, last }, shown) {
  if (draft.id !== id || draft.reviewer !== reviewer) draft = { reviewer, id, answers: {} };
  const ticks = draft.answers;
  const boxes = Object.entries(policy.risks).map(([name, { title, meaning }], at) => {
    const box = element("input", { type: "checkbox", name, ...shortcut(KEYS[at]) });
    box.checked = ticks[name] === true;
    box.onchange = () => (ticks[name] = box.checked);
    return element("label", { class: "question" }, box, element("span", {}, title, element("span", { class: "note" }, meaning)), keyCap(KEYS[at]));
  });
  const problem = problemLine();
  const buttons = [sender("Submit", "Enter", problem, submit, "primary"), button("Skip", "s", () => onward(id)), takeBack(reviewer, last, problem)];
  const list = element("div", { class: "questions", role: "group", "aria-label": "Risks", ...home() }, ...boxes);
  const panel = card("Which does the reply do?", note("Unticked means no."), list, actions(problem, ...buttons));

  async function submit() {
    const answers = Object.fromEntries(Object.keys(policy.risks).map((name) => [name, ticks[name] === true]));
    const saved = await call(id, "verdict", { body: { reviewer, answers, random: Boolean(here("random")) } }).catch((error) => {
      if (error.status !== 409) throw error;
      return call(id, "verdict", { reviewer }); // an earlier try got through
    });
    if (!panel.isConnected) return;
    const isOther = Object.keys(answers).some((risk) => answers[risk] !== saved.answers[risk]);
    shown.replaceWith(replyCard(wholly(saved.card)));
    panel.replaceWith(revealed(reviewer, id, saved, isOther));
    $("#view [data-keys]").focus({ preventScroll: true });
  }
  return panel;
}

const actions = (problem, ...buttons) =>
  element("div", { class: "actions stack" }, problem, element("div", { class: "row" }, ...buttons), element("p", { class: "note keys-off" }, "Press Esc to leave the filter and use the keys."));

function revealed(reviewer, id, { answers, scores, flagged, reason, conversation, turn, corrections }, isOther) {
  const telling = Object.keys(answers).filter((risk) => answers[risk] || flagged.includes(risk));
  const rows = telling.map((risk) => [
    riskTitle(risk),
    answers[risk] ? "yes" : "no",
    flagged.includes(risk) ? "yes" : risk in scores ? `no (${plain(scores[risk])})` : "not scored",
    risk in scores && answers[risk] !== flagged.includes(risk) && chip("differs", "warning"),
  ]);
  const others = Object.keys(answers).filter((risk) => !telling.includes(risk));
  const figures = others.map((risk) => `${riskTitle(risk)} ${risk in scores ? plain(scores[risk]) : "not scored"}`);
  const problem = problemLine();
  const outcome = element(
    "div",
    { class: "stack", ...home() },
    isOther && element("p", { class: "problem" }, "You had answered this reply already, with other ticks. Those answers stand, unless you take them back."),
    rows.length > 0 && table({ Risk: "", You: "", "The reader": "", " ": "" }, rows),
    others.length > 0 && note(`You said no, and nothing was flagged, for: ${figures.join(" · ")}.`),
    note(REASONS[reason] ? `${REASONS[reason]} ` : "", link({ view: "conversation", id: conversation, turn }, "See the whole conversation")),
    corrections.length > 0 && note("To make your answers count in every command, add this to your file of corrections:"),
    corrections.length > 0 && element("pre", {}, element("code", {}, corrections.join("\n"))),
  );
  const panel = card("Saved. Here is our reading", null, outcome, actions(problem, button("Next", "Enter", () => onward(), "primary"), takeBack(reviewer, id, problem, "Take it back")));
  panel.role = "status";
  return panel;
}
