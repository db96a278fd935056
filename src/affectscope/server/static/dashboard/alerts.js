// Drift alerts that bear on the filters, and how fresh the check behind them is.
import { json } from "../api.js";
import { replyCard } from "../card.js";
import { $, chip, element } from "../dom.js";
import { counted, moment, nameField, note, saveName } from "./parts.js";
import { here, link, query } from "./place.js";

const MOST_RESOLVED = 200;
const POLL = 2000; // milliseconds, while a check is due

/** The view, with those that are resolved. */
export const alerts = async () => [await alertSection(true)];

/** It keeps itself fresh until a check that is due has run. */
export async function alertSection(isWhole = false) {
  const section = element("section", { id: "alerts", class: "stack", "aria-label": "Alerts" });
  const path = `/api/v1/alerts${query({ resolved: isWhole ? here("resolved") : 0 })}`;
  let timer;
  function show(found) {
    section.replaceChildren(...drawnAll(found, isWhole, () => json(path).then(show)).filter(Boolean));
    watch(found);
  }
  function watch(found) {
    clearTimeout(timer);
    if (!found.check_due) return;
    timer = setTimeout(async () => {
      const next = section.isConnected && (await json(path).catch(() => found));
      if (!next) return;
      const isNews = next.checked !== found.checked || next.check_failed !== found.check_failed;
      if (isNews && !$("input:focus", section)) show(next);
      else watch(found);
    }, POLL);
  }
  try {
    show(await json(path));
  } catch (error) {
    section.append(element("p", { class: "problem" }, `Alerts cannot be read. ${error.message}`));
  }
  return section;
}

function drawnAll(found, isWhole, refresh) {
  const [lasting, ended] = [false, true].map((isOver) => found.alerts.filter(({ state }) => (state === "resolved") === isOver));
  const remarks = [...found.notes, ...found.thin];
  const summary = [
    freshness(found),
    !lasting.length && found.checked && (found.outside ? "No alert is open under these filters." : "No alert is open."),
    found.outside > 0 && to({ view: "alerts" }, `See ${counted(found.outside, "alert")} outside these filters.`),
    !isWhole && link({ view: "alerts" }, "Resolved alerts"),
  ];
  return [
    element("p", { id: "checked", class: found.check_failed ? "problem" : "note" }, ...summary.filter(Boolean).flatMap((part) => [part, " "])),
    ...found.cannot_tell.map((text) => element("p", { class: "problem" }, text)),
    // Several are folded, or they would push the figures off the screen.
    ...lasting.map((alert) => Object.assign(drawn(alert, isWhole, refresh), { open: lasting.length === 1 })),
    remarks.length && element("details", {}, element("summary", {}, `Notes on drift (${remarks.length})`), ...remarks.map((text) => note(text))),
    ...(isWhole ? [element("h2", {}, "Resolved"), ...ended.map((alert) => drawn(alert, isWhole)), !ended.length && note("No alert here has been resolved."), found.more_resolved && earlier(ended.length)] : []),
  ];
}

const earlier = (shown) => (shown < MOST_RESOLVED ? link({ view: "alerts", resolved: MOST_RESOLVED }, "Earlier ones") : note(`These are the last ${MOST_RESOLVED}.`));

function freshness({ checked, now, check_every, check_due, check_failed }) {
  if (!check_every) return "This server does not check for drift, since it was started with --drift-every 0.";
  const last = checked ? `Drift was last checked at ${moment(checked)} UTC, ${now ? `on turns up to ${moment(now)}` : "with no turns to check"}.` : "Drift has not been checked yet.";
  if (check_failed) return `${last} The latest try failed, and the server's log has the cause.`;
  return checked && check_due ? `${last} New logs have come, and will be checked soon.` : last;
}

// An alert's links leave the page's filters behind, which could hide its conversations.
const to = (changes, words) => element("a", { href: query(changes, []) }, words);

function drawn(alert, isWhole, refresh) {
  const { id, state, acknowledged_by, tenant, model, scenario, fingerprint, headline, detail, since, resolved, risk, examples, changed } = alert;
  const isRisk = risk !== "unread_replies"; // an unread reply has no flag to filter by, and nothing to review
  const behind = { tenant, model, scenario, fingerprint, risk: isRisk ? risk : null, since: since.slice(0, 10), until: resolved?.slice(0, 10) };
  const distinct = new Map(examples.map((one) => [one.text || one, one]));
  const cards = [...distinct.values()].map(({ conversation, conversation_id, turn, card }) =>
    element("li", {}, to({ view: "conversation", ...behind, id: conversation_id, turn }, conversation || "(no id)"), card && replyCard(card)),
  );
  const standing = { open: chip("▲ Open alert", "over"), acknowledged: chip(`Acknowledged by ${acknowledged_by}`), resolved: resolved && chip(`Resolved on ${resolved.slice(0, 10)}`) }[state];
  const particulars = element(
    "div",
    { class: "stack" },
    element("p", {}, detail),
    changed.length > 0 && element("div", {}, element("h3", {}, "Also changed, which may be the cause"), element("ul", { class: "changes" }, ...changed.map((text) => element("li", { class: "note" }, text)))),
    element(
      "div",
      { class: "row" },
      to({ view: "conversations", ...behind }, "See the conversations"),
      isRisk ? to({ view: "review", ...behind }, "Review the flagged replies") : to({ view: "conversations", ...behind, having: "unread" }, "See the unread replies"),
      state === "open" && acknowledgement(id, refresh),
    ),
    cards.length > 0 && element("details", isWhole ? { open: "" } : {}, element("summary", {}, "Some of the flagged replies"), element("ol", { class: "examples" }, ...cards)),
  );
  return element("details", { class: "card alert", "data-state": state }, element("summary", {}, standing, " ", element("b", {}, headline)), particulars);
}

function acknowledgement(id, refresh) {
  const input = nameField();
  const form = element("form", { class: "row" }, element("label", { class: "inline" }, "Your name", input), element("button", {}, "Acknowledge"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const who = input.value.trim();
    saveName(who);
    json(`/api/v1/alerts/${encodeURIComponent(id)}/acknowledge`, { body: { who } })
      .then(refresh)
      .catch((error) => ($("#problem").textContent = error.message));
  };
  return form;
}
