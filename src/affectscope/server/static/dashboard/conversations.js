// A page of conversations. A list of flagged ones shows the reply that put each there.
import { json } from "../api.js";
import { replyCard } from "../card.js";
import { chip, element } from "../dom.js";
import { card, chooser, count, counted, flag, moment, note, policy, riskTitle, short, table } from "./parts.js";
import { FILTERS, LISTING, PAGE, amended, go, here, link, query } from "./place.js";

const ORDERS = [["", "Newest"], ["oldest", "Oldest"], ["worst", "Highest score"], ["longest", "Most turns"]];
const HAVING = { upset: "With an upset user", unread: "With an unread reply", excused: "With an excused reply" };
const HELD_TO = { all: "the general limit", scenario: "their scenario's limit", tenant: "their tenant's limit" };
const COLUMNS = { Conversation: "name", "Last turn": "when muted roomy", Tenant: "label roomy", Model: "label roomy", Scenario: "label roomy", Turns: "number roomy", Flags: "" };

export async function conversations() {
  const search = here("search")?.trim();
  const ask = (changes, kept) => json(`/api/v1/conversations${query(changes, [...FILTERS, ...LISTING, ...kept])}`);
  // An id such as "12" is also a word of many conversations, among which it would be lost.
  const [page, named] = await Promise.all([ask({}, PAGE), search && !here("before") && here("conversation") === null && ask({ search: null, conversation: search, limit: 5 }, [])]);
  const [passed, size] = [Number(here("passed")) || 0, page.conversations.length];
  const part = size && size < page.total ? `${count(passed + 1)} to ${count(passed + size)} of ` : "";
  const exact = page.total > 1 && named?.total > 0 && note("With exactly this id: ", ...named.conversations.flatMap((one) => [opening(one), ` (${[one.tenant, moment(one.latest)].filter(Boolean).join(", ")}) `]));
  const onward = amended({ before: page.next, before_key: page.next_key, passed: passed + size });
  return [
    card(
      "Conversations",
      null,
      element("div", { class: "row" }, searchField(), shownMenu(), chooser("order", "Sort by", "order", ORDERS, here("order") ?? "")),
      element("div", { class: "row spread" }, element("b", { id: "total", role: "status" }, part + counted(page.total, "conversation")), size > 0 && here("risk") && link({ view: "review", risk: here("risk") }, "Review the flagged replies")),
      here("held_to") && note(`Only those held to ${HELD_TO[here("held_to")]}. `, element("a", { href: amended({ held_to: null }) }, "Show the others too")),
      exact,
      size ? listed(page.conversations) : nothing(search),
      element("div", { class: "row spread" }, here("before") && element("a", { href: amended({}) }, "First page"), page.next && element("a", { href: onward }, "Next page")),
    ),
  ];
}

function searchField() {
  const input = element("input", { id: "search", type: "search", maxlength: 500, value: here("search") ?? "", placeholder: "An id, or words", "aria-label": "Search" });
  const form = element("form", { class: "search", role: "search" }, input, element("button", { id: "find" }, "Find"));
  form.onsubmit = (event) => {
    event.preventDefault();
    go(amended({ search: input.value.trim() || null }));
  };
  return form;
}

function shownMenu() {
  const risks = ["any", ...Object.keys(policy.risks)].map((name) => [`risk=${name}`, `Flagged: ${riskTitle(name)}`]);
  const options = [["", "All"], ...risks, ...Object.entries(HAVING).map(([name, words]) => [`having=${name}`, words])];
  const chosen = here("risk") ? `risk=${here("risk")}` : here("having") ? `having=${here("having")}` : "";
  const select = element("select", { id: "shown" }, ...options.map(([value, words]) => new Option(words, value, false, value === chosen)));
  select.onchange = () => go(amended({ risk: null, having: null, held_to: null, ...Object.fromEntries(new URLSearchParams(select.value)) }));
  return element("label", { class: "inline" }, "Show", select);
}

function nothing(search) {
  if (!search) return element("p", {}, "No conversation matches these filters.");
  return element("div", {}, element("p", {}, "No conversation here has this id, or a turn with all these words."), note("Only whole words are found, and none that was masked or not kept."));
}

/** The link carries the list, so that the conversation can lead back to it. */
function opening({ id, name, reply, match }) {
  const href = query({ view: "conversation", id, turn: (match ?? reply)?.turn }, [...FILTERS, ...LISTING, ...PAGE]);
  return element("a", { href }, short(name) || "(no id)");
}

function listed(found) {
  const several = new Set(found.map(({ fingerprint }) => fingerprint)).size > 1;
  const rows = found.map((one) => [
    [opening(one), element("p", { class: "note cramped" }, moment(one.latest)), several && note(element("code", {}, one.fingerprint))],
    moment(one.latest),
    ...[one.tenant, one.model, one.scenario].map(short),
    count(one.turns),
    [...one.flagged.map((risk) => flag(risk)), one.upset && chip("upset user")],
  ]);
  const whole = table(COLUMNS, rows);
  whole.querySelectorAll("tbody tr").forEach((row, at) => {
    const { match, reply } = found[at];
    if (!match && !reply) return;
    const quote = match && element("p", { class: "quote", dir: "auto" }, ...match.quote.map((run, place) => (place % 2 ? element("mark", {}, run) : run)));
    const more = reply?.of > 1 && note(`And ${counted(reply.of - 1, "more such reply", "more such replies")} in this conversation.`);
    row.after(element("tr", { class: "why" }, element("td", { colspan: Object.keys(COLUMNS).length }, quote, reply && replyCard(reply.card), more)));
  });
  return whole;
}
