// Calls to the server, with the bearer key that it may ask for, and the button that forgets it.
import { $, element } from "./dom.js";

const KEY = "affectscope-key";
let asking = null; // calls that are refused together share one dialog

export class ApiError extends Error {
  constructor(message, status = 0, code = "") {
    super(message);
    this.status = status;
    this.code = code; // the server's name for it
  }
}

export const currentKey = () => sessionStorage.getItem(KEY);

/** Every change of key comes here, so that nothing kept in this tab outlives it. Null signs out. */
export function changeKey(key) {
  if (key === currentKey()) return;
  sessionStorage.clear();
  if (key) sessionStorage.setItem(KEY, key);
  dispatchEvent(new Event("keychange"));
}

let usedKey = currentKey(); // the one with which this page was drawn
const signOut = element("button", { type: "button", class: "quiet" }, "Sign out");
signOut.hidden = !usedKey;
signOut.onclick = () => {
  dispatchEvent(new Event("signout"));
  changeKey(null);
  location.replace(location.pathname);
};
$(".top nav")?.append(signOut);
// Back may bring a page out of the browser's cache, as another key saw it.
addEventListener("pageshow", ({ persisted }) => persisted && usedKey !== currentKey() && location.reload());

/** A successful response, or an ApiError. With a `body`, it is a POST of JSON. */
export async function request(path, { body, signal, method = body ? "POST" : "GET" } = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const headers = {
      ...(key && { Authorization: `Bearer ${key}` }),
      ...(body && { "Content-Type": "application/json" }),
    };
    const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(
      (error) => {
        throw signal?.aborted ? error : new ApiError("The server does not answer. Check that it is running.");
      },
    );
    if (response.ok) return response;
    // An upstream's own 401 passes through too, and no key of ours would mend it.
    if (response.status !== 401 || !response.headers.has("WWW-Authenticate")) throw await refusal(response);
    if (key !== sessionStorage.getItem(KEY)) continue;
    asking ??= askForKey(Boolean(key)).finally(() => (asking = null));
    if (!(await asking)) throw new ApiError("This server needs a key.", 401);
  }
}

export const json = async (path, options) => (await request(path, options)).json();

async function refusal(response) {
  const { message, error } = await response.json().catch(() => ({}));
  return new ApiError(message ?? `The server answered ${response.status}.`, response.status, error);
}

function askForKey(refused) {
  const input = element("input", {
    type: "password",
    required: "",
    autocomplete: "off",
    pattern: String.raw`\s*[!-~]+\s*`, // what a header can carry
    title: "A key has only ASCII letters, digits and signs.",
  });
  const form = element(
    "form",
    { method: "dialog", class: "stack" },
    element("h2", { id: "key-title" }, "This server needs a key"),
    element("p", { class: "note" }, "Ask whoever runs it. The key is kept until you close this tab."),
    refused && element("p", { class: "problem", role: "alert" }, "That key was not accepted."),
    element("label", {}, "Key", input),
    element("button", { class: "primary", value: "given" }, "Continue"),
  );
  const dialog = element("dialog", { class: "card", "aria-labelledby": "key-title" }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      const given = dialog.returnValue === "given";
      changeKey(given ? input.value.trim() : null);
      usedKey = currentKey();
      signOut.hidden = !given;
      dialog.remove();
      resolve(given);
    });
  });
}
