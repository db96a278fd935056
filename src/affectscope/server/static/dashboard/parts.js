// Pieces that the views share.
import { chip, element } from "../dom.js";
import { title } from "../format.js";
import { amended, go } from "./place.js";

const NAME = "affectscope-reviewer";
export const policy = { risks: {} };
export const NO_TEXT = "(The text was not kept.)";

export const riskTitle = (name) => (name === "any" ? "Any risk" : (policy.risks[name]?.title ?? title(name)));
export const flag = (name, more = "") => chip(`▲ ${riskTitle(name)}${more}`, "over");
export const count = (number) => number.toLocaleString("en");
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const rate = (share) => `${(share * 100).toFixed(1)}%`;
export const range = ({ low, high }, write) => `${write(low)} to ${write(high)}`;
export const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 16)}`;
export const note = (...children) => element("p", { class: "note" }, ...children);
/** A long name loses its middle, since two often differ only at the end. Its tooltip is whole. */
export function short(name) {
  const letters = Array.from(name);
  return letters.length > 48 ? element("span", { title: name }, `${letters.slice(0, 28).join("")}…${letters.slice(-12).join("")}`) : name;
}
export const savedName = () => localStorage.getItem(NAME) ?? "";
export const saveName = (name) => localStorage.setItem(NAME, name);

export const card = (heading, control, ...children) =>
  element("section", { class: "card stack" }, element("div", { class: "row spread" }, element("h3", {}, heading), control), ...children);

/** `columns` maps each heading to its cells' class. A cell is one child, or a list of them. */
export function table(columns, rows) {
  const classes = Object.values(columns);
  const head = Object.keys(columns).map((name, at) => element("th", { scope: "col", class: classes[at] }, name));
  const line = (cells) => element("tr", {}, ...cells.map((cell, at) => element("td", { class: classes[at] }, ...[cell].flat())));
  const whole = element("table", {}, element("thead", {}, element("tr", {}, ...head)), element("tbody", {}, ...rows.map(line)));
  return element("div", { class: "scroll" }, whole);
}

/** A menu of `[value, words]` that sets a parameter of the URL. "" takes it away. */
export function chooser(id, words, parameter, options, chosen) {
  const select = element("select", { id }, ...options.map(([value, text]) => new Option(text, value, false, value === chosen)));
  select.onchange = () => go(amended({ [parameter]: select.value || null }));
  return element("label", { class: "inline" }, words, select);
}

export const speech = (role, ...children) =>
  element("li", { class: "speech", "data-role": role }, element("h3", {}, role ?? "text"), ...children);

export const nameField = () =>
  element("input", { required: "", maxlength: 100, pattern: String.raw`.*\S.*`, value: savedName(), autocomplete: "name" });
