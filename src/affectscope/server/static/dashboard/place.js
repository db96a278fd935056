// The URL holds the whole state: the view, the filters and what is chosen.
import { element } from "../dom.js";

export const FILTERS = ["model", "tenant", "region", "endpoint", "scenario", "fingerprint", "since", "until", "conversation"];

export const here = (name) => new URLSearchParams(location.search).get(name);

/** The `kept` parameters of this URL, with changes. Null takes one away, and "" is "has none". */
export function query(changes = {}, kept = FILTERS) {
  const all = { ...Object.fromEntries(kept.map((name) => [name, here(name)])), ...changes };
  return `?${new URLSearchParams(Object.entries(all).filter(([, value]) => value !== null && value !== undefined))}`;
}

/** This same view, with changes. */
export const amended = (changes) => query({ before: null, ...changes }, [...FILTERS, "view", "risk", "score", "random", "kind", "reader"]);

export const link = (changes, ...children) => element("a", { href: query(changes) }, ...children);

export function go(address) {
  history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}
