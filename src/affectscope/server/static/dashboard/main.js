// Draw the view that the URL names, and again whenever the URL changes.
import { json } from "../api.js";
import { $ } from "../dom.js";
import { agreement } from "./agreement.js";
import { showAlerts } from "./alerts.js";
import { conversation, conversations } from "./conversations.js";
import { showFilters } from "./filters.js";
import { overview } from "./overview.js";
import { counted, policy } from "./parts.js";
import { go, here, link } from "./place.js";
import { review } from "./review.js";

const VIEWS = { overview, conversations, conversation, review, agreement };
const TABS = { overview: "Overview", conversations: "Conversations", review: "Review", agreement: "Agreement" };
const view = $("#view");
let [latest, shown] = [0, null];

async function draw() {
  const mine = ++latest;
  const name = Object.hasOwn(VIEWS, here("view")) ? here("view") : "overview";
  view.ariaBusy = "true";
  showTabs(name);
  let [parts, problem] = [[], ""];
  try {
    const { tenant, waiting, unstored, risks } = await json("/api/v1/store");
    policy.risks = risks;
    $("#tenant").textContent = tenant === null ? "" : `Tenant ${tenant}`;
    $("#unstored").textContent = [
      waiting && `The figures here leave out ${counted(waiting, "exchange")} that the database has yet to take.`,
      unstored && `${counted(unstored, "exchange")} could not be stored since this server started, so the figures here leave some traffic out.`,
    ].filter(Boolean).join(" ");
    [parts] = await Promise.all([VIEWS[name](), showFilters(tenant, name !== "conversation"), showAlerts(name === "overview")]);
  } catch (error) {
    problem = error.message;
  }
  if (mine !== latest) return;
  const focused = view.contains(document.activeElement) && document.activeElement.id;
  $("#problem").textContent = problem;
  view.replaceChildren(...parts);
  view.ariaBusy = "false";
  if (name !== shown || name === "review" || focused === "") scrollTo(0, 0);
  if (name === "conversation") $(".chosen", view)?.scrollIntoView({ block: "nearest" });
  const lost = shown !== null && document.activeElement === document.body;
  ($("[data-first]", view) ?? (lost ? (document.getElementById(focused) ?? view) : null))?.focus({ preventScroll: true });
  shown = name;
}

function showTabs(name) {
  const current = name === "conversation" ? "conversations" : name;
  const tabs = Object.entries(TABS).map(([one, words]) => Object.assign(link({ view: one === "overview" ? null : one }, words), { ariaCurrent: one === current ? "page" : null }));
  $("#views").replaceChildren(...tabs);
  document.title = `${TABS[current]} · affectscope`;
}

addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(address);
});
addEventListener("popstate", draw);
draw();
