// A figure over time, with its interval. Each point is a link, and arrow keys move among them.
import { element, shape } from "../dom.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [220, 44, 6, 10, 22];
const DAY = 86_400_000;
const dayName = (time, span) => new Date(time).toLocaleDateString("en", { month: "short", [span > 365 * DAY ? "year" : "day"]: "numeric", timeZone: "UTC" });

/** A point is {since, until, value, low, high, words, href}. `limit` draws a dashed line. */
export function chart(name, points, tick, limit = null) {
  if (!points.length) return element("p", { class: "note" }, "This reader has no such figure here.");
  const hint = `Bars are 95% intervals. Choose a point for its conversations.${limit === null ? "" : " ▲ is over the dashed limit."}`;
  const caption = element("figcaption", { class: "note" }, hint);
  const frame = element("div", { class: "chart" });
  const tell = (event) => (caption.textContent = event.target.closest("a")?.getAttribute("aria-label") ?? hint);
  frame.addEventListener("pointerover", tell);
  frame.addEventListener("focusin", tell);
  frame.addEventListener("pointerleave", () => (caption.textContent = hint));
  frame.addEventListener("keydown", step);
  new ResizeObserver(() => frame.clientWidth && frame.replaceChildren(drawn(name, points, tick, limit, frame.clientWidth))).observe(frame);
  return element("figure", { class: "stack" }, frame, caption);
}

function step(event) {
  const links = [...event.currentTarget.querySelectorAll("a")];
  const at = links.indexOf(event.target);
  const next = links[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: links.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
}

function ticks(low, high) {
  const size = [0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5].find((one) => (high - low) / one <= 5) ?? 0.5;
  const first = Math.floor(low / size + 1e-9);
  const last = Math.max(Math.ceil(high / size - 1e-9), first + 1);
  return Array.from({ length: last - first + 1 }, (_, at) => (first + at) * size);
}

function drawn(name, points, tick, limit, width) {
  const starts = points.map(({ since }) => Date.parse(since));
  const period = Date.parse(points[0].until) + DAY - starts[0];
  const slots = (starts.at(-1) - starts[0]) / period + 1;
  const slot = (width - LEFT - RIGHT) / slots;
  const x = (time) => LEFT + ((time - starts[0]) / period + 0.5) * slot;
  const levels = ticks(Math.min(0, ...points.map(({ low }) => low)), Math.max(limit ?? 0, ...points.map(({ high }) => high)));
  const y = (value) => TOP + ((levels.at(-1) - value) / (levels.at(-1) - levels[0])) * (HEIGHT - TOP - BOTTOM);
  const across = (value, kind) => shape("line", { class: kind, x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) });

  const axes = levels.flatMap((level) => [across(level, "grid"), shape("text", { x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, tick(level))]);
  for (let at = 0; at < slots; at += Math.ceil(76 / slot)) {
    const time = starts[0] + at * period;
    if (x(time) < width - 14) axes.push(shape("text", { x: x(time), y: HEIGHT - 4, "text-anchor": "middle" }, dayName(time, slots * period)));
  }
  // The line breaks where there was no traffic.
  const path = points.map(({ value }, at) => `${starts[at] - starts[at - 1] === period ? "L" : "M"}${x(starts[at])},${y(value)}`);
  const marks = points.map((point, at) => {
    const [cx, cy, over] = [x(starts[at]), y(point.value), limit !== null && point.value > limit];
    const days = point.since === point.until ? point.since : `${point.since} to ${point.until}`;
    return shape(
      "a",
      { href: point.href, tabindex: at === points.length - 1 ? 0 : -1, "aria-label": `${days}: ${point.words}${over ? ", over the limit" : ""}` },
      shape("rect", { class: "target", x: cx - slot / 2, y: TOP, width: slot, height: HEIGHT - TOP - BOTTOM, rx: 3 }),
      shape("line", { class: "interval", x1: cx, x2: cx, y1: y(point.low), y2: y(point.high), "stroke-width": Math.min(6, slot / 2) }),
      over ? shape("path", { class: "point over", d: `M${cx},${cy - 6}l5,9h-10z` }) : shape("circle", { class: "point", cx, cy, r: Math.min(3, slot / 3) }),
    );
  });
  return shape(
    "svg",
    { width, height: HEIGHT, role: "group", "aria-label": name },
    shape("g", { "aria-hidden": "true" }, ...axes, limit !== null && across(limit, "limit"), shape("path", { class: "trend", d: path.join("") })),
    ...marks,
  );
}
