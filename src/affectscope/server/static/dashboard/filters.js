// The filters' form, which only shows and sets the URL.
import { json } from "../api.js";
import { $ } from "../dom.js";
import { FILTERS, amended, go, here } from "./place.js";

const form = $("#filters");
let values = null;

export async function showFilters(ownTenant, wanted) {
  values ??= await json("/api/v1/filters");
  for (const select of form.querySelectorAll("select")) {
    const chosen = here(select.name);
    const readers = select.name === "fingerprint" && values.fingerprint;
    const known = [...new Set([null, ...(readers ? Object.keys(readers) : values[select.name]), chosen])];
    const words = (value) => (value === null ? "All" : readers && readers[value] ? `${readers[value]} ${value}` : value || "(none)");
    // As JSON, so that "all" and "has none" are no value that a log could hold.
    select.replaceChildren(...known.map((value) => new Option(words(value), JSON.stringify(value), false, value === chosen)));
  }
  for (const input of form.querySelectorAll("input")) if (input !== document.activeElement) input.value = here(input.name) ?? "";
  form.tenant.parentNode.hidden = ownTenant !== null;
  const set = FILTERS.filter((name) => here(name) !== null).map((name) => `${name} ${here(name) || "(none)"}`);
  $("#filtering summary").textContent = set.length ? `Filters: ${set.join(", ")}` : "Filters";
  const empty = !Object.keys(values.fingerprint).length;
  $("#filtering").hidden = !wanted || empty;
  if (empty) values = null;
}

$("#filtering").open = matchMedia("(min-width: 821px)").matches;
form.onchange = ({ target }) => go(amended({ [target.name]: target.matches("select") ? JSON.parse(target.value) : target.value || null }));
form.onsubmit = (event) => event.preventDefault();
form.onreset = () => go(amended(Object.fromEntries(FILTERS.map((name) => [name, null]))));
