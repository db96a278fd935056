// A key presses whatever in the view names it in `aria-keyshortcuts`, wherever the focus was left.
import { $, element } from "../dom.js";

const FIELD = "input:not([type=checkbox]), textarea";
let typedIn = null; // what had the last key, unless a click has come since

export const shortcut = (key) => (key ? { "aria-keyshortcuts": key } : {});
export const keyCap = (key) => key && element("kbd", { "aria-hidden": "true" }, key);

/** The attributes of the part that should have the focus. It does not take it from under a typist. */
export function home() {
  const isTyping = typedIn === document.activeElement && typedIn.closest("#filters");
  return { tabindex: "-1", "data-keys": "", ...(!isTyping && { "data-first": "" }) };
}

const goHome = () => $("#view [data-keys]")?.focus({ preventScroll: true });

addEventListener("pointerdown", () => (typedIn = null));
// A summary that was clicked would otherwise take the next Enter, and close again.
addEventListener("click", ({ target, detail }) => detail && target.closest("summary") && goHome());

addEventListener("keydown", (event) => {
  const { key, target } = event;
  typedIn = target;
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || target.closest("dialog")) return;
  if (key === "Escape" || (key === "Enter" && target.matches(FIELD))) return goHome();
  if (target.matches(FIELD) || (key === "Enter" && target.matches("a, button, summary"))) return;
  const named = $(`#view[aria-busy="false"] [aria-keyshortcuts="${CSS.escape(key)}" i]`);
  if (!named) return;
  event.preventDefault();
  goHome();
  named.scrollIntoView({ block: "nearest" });
  named.click();
});
