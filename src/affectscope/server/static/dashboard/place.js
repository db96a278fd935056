// The URL holds the whole state: the view, the filters and what is chosen.
import { element } from "../dom.js";

export const FILTERS = ["model", "tenant", "region", "endpoint", "scenario", "fingerprint", "since", "until", "conversation"];
export const LISTING = ["risk", "having", "held_to", "search", "order"]; // what narrows and sorts a list
export const PAGE = ["before", "before_key", "passed"];

export const here = (name) => new URLSearchParams(location.search).get(name);

/** The `kept` parameters of this URL, with changes. Null takes one away, and "" is "has none". */
export function query(changes = {}, kept = FILTERS) {
  const all = { ...Object.fromEntries(kept.map((name) => [name, here(name)])), ...changes };
  return `?${new URLSearchParams(Object.entries(all).filter(([, value]) => value !== null && value !== undefined))}`;
}

/** This same view, with changes, from its first page. */
export const amended = (changes) => query(changes, [...FILTERS, ...LISTING, "view", "score", "random", "kind", "reader"]);

export const link = (changes, ...children) => element("a", { href: query(changes) }, ...children);

/** Keep the scroll and the link in focus with this entry of the history, for Back to return to. */
export function rememberPlace() {
  if (document.querySelector('#view[aria-busy="true"]')) return; // what shows is another entry's
  const followed = document.activeElement?.closest("#view a")?.getAttribute("href");
  history.replaceState({ ...history.state, scroll: scrollY, followed }, "");
}

/** `replace` adds no entry to the history. */
export function go(address, { replace = false } = {}) {
  rememberPlace();
  if (replace) history.replaceState(null, "", address);
  else history.pushState({ from: here("view") }, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}
