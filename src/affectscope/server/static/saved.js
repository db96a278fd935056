// The chat that outlives a reload. It belongs to one tab and one key: `changeKey` clears it.
import { currentKey } from "./api.js";

const CHAT = "affectscope-chat-1";
let owner; // the key under which this page was opened

/** From now on, a change of key starts the page afresh, so that no view keeps the last key's words. */
export function holdToKey() {
  owner = currentKey();
  const startAfresh = () => {
    owner = undefined;
    document.body.hidden = true;
    location.reload();
  };
  addEventListener("keychange", startAfresh);
  // Back may bring this page out of the browser's cache, after a sign-out on another page.
  addEventListener("pageshow", ({ persisted }) => persisted && startAfresh());
}

export const keptChat = () => JSON.parse(sessionStorage.getItem(CHAT));

/** False where the browser has no room. An older copy is then gone too, since it would mislead. */
export function keepChat(chat) {
  if (owner !== currentKey()) return true;
  try {
    sessionStorage.setItem(CHAT, JSON.stringify(chat));
    return true;
  } catch {
    sessionStorage.removeItem(CHAT);
    return false;
  }
}
