// Up to three series from −1 to 1, told apart by their dashes as well as their colours.
import { element, shape } from "./dom.js";
import { signed } from "./format.js";

const y = (value) => 50 - 50 * value;

/** Series are {label, values}, where a null is a gap. `cursor` is the index to point at. */
export function showTimeline(figure, series, cursor) {
  const count = series[0].values.length;
  const x = (at) => (100 * at) / Math.max(count - 1, 1);
  const path = (name, d) => shape("path", { class: name, d });
  const lines = series.flatMap(({ values }, style) => {
    const steps = values.map((value, at) =>
      value == null ? "" : `${values[at - 1] == null ? "M" : "L"}${x(at)} ${y(value)}h0`,
    );
    const dot = values[cursor] == null ? "" : `M${x(cursor)} ${y(values[cursor])}h0`;
    return [path(`dot style-${style}`, dot), path(`series style-${style}`, steps.join(""))];
  });
  const chart = shape(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": described(series) },
    path("grid", "M0 0H100M0 50H100M0 100H100"),
    count && path("cursor", `M${x(cursor)} 0V100`),
    ...lines.reverse(),
  );
  const ticks = ["+1", "0", "−1"].map((tick) => element("span", {}, tick));
  const swatches = series.map(({ label }, style) => element("span", { class: `swatch style-${style}` }, label));
  figure.classList.add("timeline");
  figure.replaceChildren(
    element("div", { class: "axis", "aria-hidden": "true" }, ...ticks),
    chart,
    element("p", { class: "legend" }, ...swatches),
  );
}

function described(series) {
  const courses = series.flatMap(({ label, values }) => {
    const known = values.filter((value) => value != null);
    return known.length ? [`${label} goes from ${signed(known[0])} to ${signed(known.at(-1))}.`] : [];
  });
  return courses.join(" ") || "Nothing is measured yet.";
}
