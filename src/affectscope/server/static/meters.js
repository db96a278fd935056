// Labelled bars, each with its number.
import { element } from "./dom.js";
import { plain, sign, signed } from "./format.js";

const meter = () =>
  element(
    "div",
    { class: "meter" },
    element("span"),
    element("span", { class: "track", "aria-hidden": "true" }, element("i")),
    element("span"),
  );

/** Rows are {label, value, bipolar?, format?}. Bars are reused, so that they glide. */
export function showMeters(list, rows) {
  while (list.children.length > rows.length) list.lastChild.remove();
  rows.forEach(({ label, value, bipolar = false, format = bipolar ? signed : plain }, at) => {
    const [name, track, number] = (list.children[at] ?? list.appendChild(meter())).children;
    const level = Math.max(bipolar ? -1 : 0, Math.min(1, value ?? 0));
    const { style } = track.firstChild;
    name.textContent = label;
    number.textContent = value == null ? "–" : format(value);
    track.classList.toggle("signed", bipolar);
    style.left = `${bipolar ? 50 + 50 * Math.min(level, 0) : 0}%`;
    style.width = `${Math.abs(level) * (bipolar ? 50 : 100)}%`;
    style.setProperty("--pole", `var(--${bipolar ? sign(level) : "accent"})`);
  });
  return list;
}
