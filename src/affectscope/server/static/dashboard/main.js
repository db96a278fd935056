// Draw the view that the URL names, and again whenever the URL changes.
import { json } from "../api.js";
import { $ } from "../dom.js";
import { agreement } from "./agreement.js";
import { alerts } from "./alerts.js";
import { conversation, showChosen } from "./conversation.js";
import { conversations } from "./conversations.js";
import { filterValues, showFilters } from "./filters.js";
import { overview } from "./overview.js";
import { counted, policy, saveName } from "./parts.js";
import { go, here, link, rememberPlace } from "./place.js";
import { review } from "./review.js";

const VIEWS = { overview, conversations, conversation, alerts, review, agreement };
const TABS = { overview: "Overview", conversations: "Conversations", alerts: "Alerts", review: "Review", agreement: "Agreement" };
const view = $("#view");
let [latest, shown] = [0, null];

async function draw() {
  const mine = ++latest;
  const name = Object.hasOwn(VIEWS, here("view")) ? here("view") : "overview";
  view.ariaBusy = "true";
  showTabs(name);
  let [store, parts, values, problem] = [{ tenant: null }, [], null, ""];
  const failed = (error) => void (problem ||= error.message);
  try {
    store = await json("/api/v1/store");
    policy.risks = store.risks;
    // A view that fails keeps its filters, by which it can be mended.
    [parts = [], values] = await Promise.all([VIEWS[name]().catch(failed), filterValues().catch(failed)]);
  } catch (error) {
    failed(error);
  }
  if (mine !== latest) return;
  showStore(store);
  showFilters(values, store.tenant, name !== "conversation");
  const focused = view.contains(document.activeElement) && document.activeElement.id;
  $("#problem").textContent = problem;
  view.replaceChildren(...parts);
  view.ariaBusy = "false";
  const { scroll, followed } = name === "review" ? {} : (history.state ?? {});
  if (scroll !== undefined) scrollTo(0, scroll);
  else if (name !== shown || name === "review" || focused === "") scrollTo(0, 0);
  if (name === "conversation" && scroll === undefined) showChosen();
  const lost = shown !== null && [document.body, view].includes(document.activeElement);
  const last = [...view.querySelectorAll("a")].find((one) => one.getAttribute("href") === followed);
  ($("[data-first]", view) ?? (lost ? (last ?? document.getElementById(focused) ?? view) : null))?.focus({ preventScroll: true });
  shown = name;
}

function showStore({ tenant, waiting, unstored }) {
  $("#tenant").textContent = tenant === null ? "" : `Tenant ${tenant}`;
  $("#unstored").textContent = [
    waiting && `The figures here leave out ${counted(waiting, "exchange")} that the database has yet to take.`,
    unstored && `${counted(unstored, "exchange")} could not be stored since this server started, so the figures here leave some traffic out.`,
  ].filter(Boolean).join(" ");
}

function showTabs(name) {
  const current = name === "conversation" ? "conversations" : name;
  const tabs = Object.entries(TABS).map(([one, words]) => Object.assign(link({ view: one === "overview" ? null : one }, words), { ariaCurrent: one === current ? "page" : null }));
  $("#views").replaceChildren(...tabs);
  document.title = `${TABS[current]} · affectscope`;
}

addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address?.startsWith("?") || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(address);
});
history.scrollRestoration = "manual"; // the browser would do it before the view is drawn
addEventListener("scrollend", rememberPlace);
addEventListener("popstate", draw);
addEventListener("signout", () => saveName(""));
draw();
