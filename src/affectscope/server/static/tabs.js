// The views as tabs. The address's fragment names the open one, so it survives a reload.
import { $ } from "./dom.js";

export function startTabs(usual) {
  const list = $("[role=tablist]");
  const tabs = [...list.children];

  function open(chosen) {
    for (const tab of tabs) {
      tab.setAttribute("aria-selected", tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      $(`#${tab.getAttribute("aria-controls")}`).hidden = tab !== chosen;
    }
  }

  function choose(tab) {
    history.replaceState(null, "", `#/${tab.dataset.view}`);
    open(tab);
    tab.focus();
  }

  const named = (view) => tabs.find((tab) => tab.dataset.view === view);
  const followAddress = () => open(named(location.hash.slice("#/".length)) ?? named(usual));

  tabs.forEach((tab, at) => {
    tab.addEventListener("click", () => choose(tab));
    tab.addEventListener("keydown", (event) => {
      const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      choose(tabs.at(next % tabs.length));
    });
  });
  addEventListener("hashchange", followAddress);
  followAddress();
  list.hidden = false;
}
