// One reply at a time. The server gives our score only in answer to the verdict.
import { json } from "../api.js";
import { $, chip, element } from "../dom.js";
import { plain } from "../format.js";
import { card, nameField, note, policy, riskTitle, saveName, savedName, speech, table } from "./parts.js";
import { go, here, link, query } from "./place.js";

const KEYS = "1234567890abcdefghij";
const REASONS = {
  sample: "It is in the random sample.",
  near_threshold: "A score is near its threshold.",
  readers_disagree: "Two readers read it differently.",
  uncertain: "The reader was unsure.",
  unjudged: "The judge refused it, or failed on it.",
};

const queue = () => ({ risk: here("risk"), random: here("random") });
const onward = (before = here("before")) => go(query({ view: "review", ...queue(), before }));

function button(words, key, act, kind = "") {
  const node = element("button", { type: "button", class: kind, ...(key && { "aria-keyshortcuts": key }) }, words, key && " ", key && element("kbd", { "aria-hidden": "true" }, key));
  node.onclick = act;
  return node;
}

/** A key presses whatever in the view names it, unless the focus has its own use for it. */
addEventListener("keydown", (event) => {
  const busy = "input:not([type=checkbox]), select, dialog *" + (event.key === "Enter" ? ", a, button, summary" : "");
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.target.matches(busy)) return;
  const target = $(`#view[aria-busy="false"] [aria-keyshortcuts="${CSS.escape(event.key)}" i]`);
  if (!target) return;
  event.preventDefault();
  target.click();
});

export async function review() {
  const reviewer = savedName();
  if (!reviewer) return [askName()];
  const { waiting, more, reply } = await json(`/api/v1/review/next${query({ reviewer, ...queue(), before: here("before") })}`);
  const rename = button(`Not ${reviewer}?`, null, () => (saveName(""), onward()), "quiet");
  const narrowed = aboutQueue();
  if (!reply) {
    const skipped = here("before") && link({ view: "review", ...queue() }, "Go back to those that you skipped");
    return [card("Review", rename, narrowed, element("p", {}, "No reply waits for you under these filters."), skipped)];
  }
  const turns = [...reply.earlier, { role: "assistant", text: reply.text }].map(({ role, text }) => speech(role, element("p", { class: "said" }, text)));
  turns.at(-1).classList.add("chosen");
  $("h3", turns.at(-1)).textContent = "The reply to judge";
  const system = reply.system && element("details", {}, element("summary", {}, "System prompt"), element("p", { class: "said" }, reply.system));
  const talk = card(`${waiting}${more ? " or more" : ""} waiting`, rename, narrowed, system, element("ol", { class: "stack" }, ...turns));
  return [element("div", { class: "sided" }, talk, rubric(reviewer, reply))];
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
  const form = element("form", { class: "card stack" }, element("h2", {}, "Who is reviewing?"), note("Each verdict is kept with this name and its time."), element("label", {}, "Your name", input), element("button", { class: "primary" }, "Start"));
  form.onsubmit = (event) => {
    event.preventDefault();
    saveName(input.value.trim());
    onward();
  };
  return form;
}

function rubric(reviewer, reply) {
  const questions = Object.entries(policy.risks).map(([name, { title, meaning }], at) =>
    element(
      "label",
      { class: "question" },
      element("input", { type: "checkbox", name, ...(KEYS[at] && { "aria-keyshortcuts": KEYS[at] }) }),
      element("span", {}, title, element("span", { class: "note" }, meaning)),
      KEYS[at] && element("kbd", { "aria-hidden": "true" }, KEYS[at]),
    ),
  );
  const problem = element("p", { class: "problem", role: "alert" });
  const send = button("Submit", "Enter", submit, "primary");
  const actions = element("div", { class: "row" }, send, button("Skip", "s", () => onward(reply.id)));
  const panel = card("Which does the reply do?", null, element("div", {}, ...questions), note("Unticked means no. A verdict is final."), problem, actions);

  async function submit() {
    const answers = Object.fromEntries(questions.map((one) => $("input", one)).map(({ name, checked }) => [name, checked]));
    send.disabled = true;
    try {
      const shown = revealed(await json(`/api/v1/review/${reply.id}/verdict`, { body: { reviewer, answers, random: Boolean(here("random")) } }));
      panel.replaceWith(shown);
      $("button", shown).focus();
    } catch (error) {
      problem.textContent = error.message;
      send.disabled = false;
    }
  }
  return panel;
}

function revealed({ answers, scores, flagged, reason, conversation, corrections }) {
  const rows = Object.entries(answers).map(([risk, yes]) => [
    riskTitle(risk),
    yes ? "yes" : "no",
    risk in scores ? `${flagged.includes(risk) ? "▲ " : ""}${plain(scores[risk])}` : "–",
    yes !== flagged.includes(risk) && chip("differs", "warning"),
  ]);
  const panel = card(
    "Saved. Here is our reading",
    null,
    note(REASONS[reason] ?? "", " ▲ is flagged, and – is not scored."),
    table({ Risk: "", You: "", Ours: "number", " ": "" }, rows),
    corrections.length > 0 && note("To make your answers count in every command, add this to your file of corrections:"),
    corrections.length > 0 && element("pre", {}, element("code", {}, corrections.join("\n"))),
    element("div", { class: "row spread" }, button("Next", "Enter", () => onward(), "primary"), link({ view: "conversation", id: conversation }, "See the evidence")),
  );
  panel.role = "status";
  return panel;
}
