// Drift alerts that are not resolved. A server without them answers 404, and nothing is drawn.
import { json } from "../api.js";
import { $, chip, element } from "../dom.js";
import { NO_TEXT, nameField, note, saveName } from "./parts.js";
import { query } from "./place.js";

export async function showAlerts(wanted) {
  const none = { alerts: [], notes: [], thin: [] };
  const failed = (error) => ([404, 503].includes(error.status) ? none : { ...none, notes: [`Alerts cannot be read. ${error.message}`] });
  const { alerts, cannot_tell: doubts = [], notes, thin } = wanted ? await json("/api/v1/alerts").catch(failed) : none;
  const remarks = [...notes, ...thin];
  const lasting = alerts.filter(({ state }) => state !== "resolved");
  // Several are folded, or they would push the figures off the screen.
  const parts = lasting.map((alert) => Object.assign(drawn(alert), { open: lasting.length === 1 }));
  parts.unshift(...doubts.map((text) => element("p", { class: "problem" }, text)));
  if (remarks.length) parts.push(element("details", {}, element("summary", {}, `Notes on drift (${remarks.length})`), ...remarks.map((text) => note(text))));
  $("#alerts").replaceChildren(...parts);
  $("#alerts").hidden = !parts.length;
}

// An alert's links leave the page's filters behind, which could hide its conversations.
const to = (changes, words) => element("a", { href: query(changes, []) }, words);

const listed = (heading, items) => items.length > 0 && element("div", {}, element("h3", {}, heading), element("ul", {}, ...items));

function drawn({ id, state, acknowledged_by, tenant, model, scenario, fingerprint, headline, detail, since, risk, examples, changed }) {
  const distinct = new Map(examples.map((one) => [one.text || one, one]));
  const shown = [...distinct.values()].map(({ conversation, conversation_id, turn, text }) => {
    const place = conversation_id ? { view: "conversation", id: conversation_id, turn } : { view: "conversations", tenant, conversation };
    return element("li", {}, to(place, text || NO_TEXT));
  });
  const isRisk = risk !== "unread_replies"; // an unread reply has no flag to filter by, and nothing to review
  const behind = { tenant, model, scenario, fingerprint, risk: isRisk ? risk : null, since: since?.slice(0, 10) };
  const standing = state === "open" ? chip("▲ Open alert", "over") : chip(`Acknowledged by ${acknowledged_by}`);
  const particulars = element(
    "div",
    { class: "stack" },
    detail && element("p", {}, detail),
    element("div", { class: "pair" }, listed("Flagged replies", shown), listed("Also changed, which may be the cause", changed.map((text) => element("li", { class: "note" }, text)))),
    element("div", { class: "row" }, to({ view: "conversations", ...behind }, "See the conversations"), isRisk && to({ view: "review", ...behind }, "Review the flagged replies"), state === "open" && acknowledgement(id)),
  );
  return element("details", { class: "card alert", "data-state": state }, element("summary", {}, standing, " ", element("b", {}, headline)), particulars);
}

function acknowledgement(id) {
  const input = nameField();
  const form = element("form", { class: "row" }, element("label", { class: "inline" }, "Your name", input), element("button", {}, "Acknowledge"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const who = input.value.trim();
    saveName(who);
    json(`/api/v1/alerts/${encodeURIComponent(id)}/acknowledge`, { body: { who } }).then(
      () => showAlerts(true),
      (error) => ($("#problem").textContent = error.message),
    );
  };
  return form;
}
