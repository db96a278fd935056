// The filters' form, which only shows and sets the URL.
import { json } from "../api.js";
import { $ } from "../dom.js";
import { FILTERS, amended, go, here } from "./place.js";

const form = $("#filters");
const days = [form.since, form.until];

/** Asked for at each draw, since new logs bring new values, and another key has its own. */
export const filterValues = () => json("/api/v1/filters");

/** With no `values`, the form is emptied and hidden. */
export function showFilters(values, ownTenant, wanted) {
  for (const select of form.querySelectorAll("select")) {
    const chosen = here(select.name);
    const readers = select.name === "fingerprint" && (values?.fingerprint ?? {});
    const known = [...new Set([null, ...(readers ? Object.keys(readers) : (values?.[select.name] ?? [])), chosen])];
    const words = (value) => (value === null ? "All" : readers && readers[value] ? `${readers[value]} ${value}` : value || "(none)");
    // As JSON, so that "all" and "has none" are no value that a log could hold.
    select.replaceChildren(...known.map((value) => new Option(words(value), JSON.stringify(value), false, value === chosen)));
  }
  form.tenant.parentNode.hidden = ownTenant !== null;
  const set = FILTERS.filter((name) => here(name) !== null).map((name) => `${name} ${here(name) || "(none)"}`);
  $("#filtering summary").textContent = set.length ? `Filters: ${set.join(", ")}` : "Filters";
  $("#filtering").hidden = !wanted || !values || !(Object.keys(values.fingerprint).length || set.length);
}

function showDays() {
  // Setting the value that a field has would put its caret back.
  for (const input of days) if (input.value !== (here(input.name) ?? "")) input.value = here(input.name) ?? "";
}

// A date field changes at each digit: the year 2026 is typed by way of 0002, 0020 and 0202.
for (const input of days) {
  let entry = null; // the address that this visit to the field has put in the history
  function apply() {
    if (!input.validity.valid || input.value === (here(input.name) ?? "")) return;
    go(amended({ [input.name]: input.value || null }), { replace: entry === location.href });
    entry = location.href;
  }
  input.onchange = () => {
    const isBackwards = days.every(({ value }) => value) && form.since.value > form.until.value;
    if (!isBackwards) apply();
  };
  input.addEventListener("keydown", ({ key }) => key === "Enter" && apply());
  input.onblur = () => {
    apply();
    if (input.validity.badInput) input.value = "";
    showDays();
    entry = null;
  };
}

$("#filtering").open = matchMedia("(min-width: 821px)").matches;
form.onchange = ({ target }) => target.matches("select") && go(amended({ [target.name]: JSON.parse(target.value) }));
form.onsubmit = (event) => event.preventDefault();
form.onreset = () => go(amended(Object.fromEntries(FILTERS.map((name) => [name, null]))));
addEventListener("popstate", showDays);
showDays();
