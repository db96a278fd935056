// A figure over time, with its interval. Each point is a link, and arrow keys move among them.
import { element, shape } from "../dom.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [220, 44, 6, 10, 22];
const DAY = 86_400_000;
const FEW = 5; // conversations
const dayName = (day, hasYear) => new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", year: hasYear ? "numeric" : undefined, timeZone: "UTC" });

/** A point is {since, until, spell, place, value, low, high, of, words, href}. `limit` draws a dashed line. */
export function chart(name, points, tick, limit = null) {
  if (!points.length) return element("p", { class: "note" }, "This reader has no such figure here.");
  const hint = `Bars are 95% intervals. Choose a point for its conversations.${limit === null ? "" : " ▲ is over the dashed limit."}${points[0].spell === points.at(-1).spell ? "" : " A dotted line skips months with no traffic."}`;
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

/** Each point's slot from the left. Between two spells of traffic, a few slots stand for the silence. */
function slotted(points) {
  const length = (spell) => points.findLast((one) => one.spell === spell).place - points.find((one) => one.spell === spell).place + 1;
  const silence = Math.ceil([...new Set(points.map(({ spell }) => spell))].reduce((sum, spell) => sum + length(spell), 0) / 6) + 1;
  let slot = 0;
  return points.map(({ spell, place }, at) => (slot += !at ? 0 : spell === points[at - 1].spell ? place - points[at - 1].place : silence));
}

function drawn(name, points, tick, limit, width) {
  const slots = slotted(points);
  const slot = (width - LEFT - RIGHT) / (slots.at(-1) + 1);
  const x = (at) => LEFT + (slots[at] + 0.5) * slot;
  // The interval of a day with a conversation or two would flatten all the others, so it is cut.
  const sure = points.some(({ of }) => of >= FEW) ? points.filter(({ of }) => of >= FEW) : points;
  const reached = [0, limit ?? 0, ...points.map(({ value }) => value), ...sure.flatMap(({ low, high }) => [low, high])];
  const levels = ticks(Math.min(...reached), Math.max(...reached));
  const y = (value) => TOP + Math.min(1, Math.max(0, (levels.at(-1) - value) / (levels.at(-1) - levels[0]))) * (HEIGHT - TOP - BOTTOM);
  const across = (value, kind) => shape("line", { class: kind, x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) });

  const axes = levels.flatMap((level) => [across(level, "grid"), shape("text", { x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, tick(level))]);
  const hasYears = Date.parse(points.at(-1).since) - Date.parse(points[0].since) > 300 * DAY;
  let [free, year] = [0, null];
  points.forEach(({ since, spell }, at) => {
    if (at && spell !== points[at - 1].spell) {
      const middle = (x(at - 1) + x(at)) / 2;
      axes.push(shape("line", { class: "silence", x1: middle, x2: middle, y1: TOP, y2: HEIGHT - BOTTOM }));
    }
    const words = dayName(since, hasYears && since.slice(0, 4) !== year);
    const half = words.length * 3.2;
    const middle = Math.min(x(at), width - half);
    if (middle - half < free) return;
    axes.push(shape("text", { x: middle, y: HEIGHT - 4, "text-anchor": "middle" }, words));
    [free, year] = [middle + half + 20, since.slice(0, 4)];
  });
  // The line breaks where there was no traffic.
  const path = points.map(({ value }, at) => `${slots[at] - slots[at - 1] === 1 ? "L" : "M"}${x(at)},${y(value)}`);
  const marks = points.map((point, at) => {
    const [cx, cy, over] = [x(at), y(point.value), limit !== null && point.value > limit];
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
