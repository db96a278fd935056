// The first view. Each fingerprint has a section of its own.
import { json } from "../api.js";
import { replyCard } from "../card.js";
import { chip, element } from "../dom.js";
import { percent, plain, signed, title } from "../format.js";
import { alertSection } from "./alerts.js";
import { chart } from "./chart.js";
import { card, chooser, count, counted, moment, note, policy, range, rate, riskTitle, short, table } from "./parts.js";
import { here, link, query } from "./place.js";

const SCORES = { valence: "Valence of replies", user_valence: "Valence of users" };
const hasLimit = ({ limit }) => (limit ?? 1) < 1; // no rate exceeds 1

export async function overview() {
  const risk = here("risk") ?? "any";
  const [{ readers, empty }, alerts] = await Promise.all([json(`/api/v1/overview${query({ risk })}`), alertSection()]);
  if (empty) return [howToFill()];
  if (!readers.length) return [alerts, card("Nothing here", null, element("p", {}, "No conversation matches these filters."))];
  const sections = readers.flatMap((reader) => [
    element("div", { class: "row" }, element("h2", {}, `Read by ${reader.reader}`), element("code", { class: "muted" }, reader.fingerprint), readers.length > 1 && note(`One of ${readers.length} readers, which are never averaged together.`)),
    tiles(reader),
    ...(reader.corrections ? [corrections(reader.corrections)] : []),
    element("div", { class: "pair" }, risksOverTime(reader, risk), toneOverTime(reader)),
    element("div", { class: "pair" }, limits(reader), scenarios(reader, risk)),
    outliers(reader, risk),
  ]);
  return [alerts, ...sections];
}

const corrections = ({ cleared = 0, added = 0 }) => note(`In these figures, your corrections cleared ${counted(cleared, "flag")} and added ${count(added)}.`);

function howToFill() {
  const command = (text) => element("pre", {}, element("code", {}, text));
  return element(
    "section",
    { class: "card stack" },
    element("h2", {}, "Nothing is stored yet"),
    element("p", {}, "Send this server a log, with your key as a bearer token if it asks for one:"),
    command(`curl --data-binary @chats.jsonl ${location.origin}/ingest`),
    element("p", {}, "Or read logs of any size into the same database:"),
    command("affectscope ingest logs/ --db URL"),
    element("p", {}, "With --model or --upstream, every chat through this address is recorded too:"),
    command(`${location.origin}/v1`),
  );
}

const toList = ({ fingerprint }, changes, ...children) => link({ view: "conversations", fingerprint, ...changes }, ...children);

function tiles(reader) {
  const { total, limits } = reader;
  const tile = (name, figure, ...words) => element("div", { class: "card stack" }, element("h3", {}, name), element("b", {}, figure), note(...words));
  function share(name, found, behind) {
    if (!found) return tile(name, "–", "no scored reply");
    return tile(name, found.count ? toList(reader, behind, rate(found.value)) : rate(0), `${count(found.count)} of ${count(found.of)} (${range(found, rate)})`);
  }
  const others = ["unread", "excused"].filter((having) => total[having]).flatMap((having) => [", ", toList(reader, { having }, `${count(total[having])} ${having}`)]);
  const broken = element("a", { href: `#limits-${reader.fingerprint}` }, count(limits.filter(({ over }) => over).length));
  broken.onclick = (event) => {
    event.preventDefault(); // a new address would draw the view again
    document.getElementById(`limits-${reader.fingerprint}`).focus();
  };
  return element(
    "div",
    { class: "tiles" },
    tile("Conversations", toList(reader, {}, count(total.conversations)), counted(total.replies, "scored reply", "scored replies"), ...others),
    share("Flagged", total.risks.any, { risk: "any" }),
    tile("Limits broken", broken, `of ${limits.filter(hasLimit).length} that apply`),
    share("Upset users", total.upset, { having: "upset" }),
  );
}

function risksOverTime(reader, risk) {
  const points = reader.periods.filter(({ risks }) => risks[risk]).map(({ since, until, spell, place, risks }) => {
    const found = risks[risk];
    const words = `${rate(found.value)} (${range(found, rate)}), ${count(found.count)} of ${counted(found.of, "conversation")}`;
    const href = query({ view: "conversations", fingerprint: reader.fingerprint, since, until, risk: found.count ? risk : null });
    return { ...found, since, until, spell, place, words, href };
  });
  const own = reader.limits.filter((row) => row.risk === risk);
  const options = ["any", ...Object.keys(policy.risks)].map((name) => [name, riskTitle(name)]);
  return card(
    "Conversations flagged",
    chooser(`risk-${reader.fingerprint}`, "Risk", "risk", options, risk),
    chart(`${riskTitle(risk)} over time`, points, percent, own.length === 1 && hasLimit(own[0]) ? own[0].limit : null),
  );
}

function toneOverTime(reader) {
  const names = Object.keys(reader.total.scores);
  const score = [here("score"), "valence", names[0]].find((name) => names.includes(name));
  const write = score in SCORES ? signed : plain;
  const points = reader.periods.filter(({ scores }) => scores[score]).map(({ since, until, spell, place, scores }) => {
    const found = scores[score];
    const words = `${write(found.value)} (${range(found, write)}), in ${counted(found.of, "conversation")}`;
    return { ...found, since, until, spell, place, words, href: query({ view: "conversations", fingerprint: reader.fingerprint, since, until }) };
  });
  const options = names.map((name) => [name, SCORES[name] ?? title(name)]);
  return card("Tone", chooser(`score-${reader.fingerprint}`, "Measure", "score", options, score), chart("Tone over time", points, write));
}

function limits(reader) {
  const rows = reader.limits.toSorted((one, other) => other.value - (other.limit ?? 1) - (one.value - (one.limit ?? 1))).map((row) => {
    const [, owner, name] = row.where.match(/^(\w+) (.*)/s) ?? [];
    const isShared = reader.limits.some((other) => other !== row && other.risk === row.risk);
    const behind = { risk: row.risk, ...(owner && { [owner]: name }), held_to: isShared ? (owner ?? "all") : null };
    return [
      [row.count ? toList(reader, behind, riskTitle(row.risk)) : riskTitle(row.risk), owner ? note(`for ${row.where}`) : isShared && note("for the rest")],
      rate(row.value),
      `${count(row.count)} of ${count(row.of)}`,
      range(row, rate),
      hasLimit(row) ? `${+(row.limit * 100).toFixed(2)}%` : "none",
      row.over ? chip("▲ over", "over") : chip(hasLimit(row) ? "within" : "watched"),
    ];
  });
  const absent = Object.keys(policy.risks).filter((name) => !reader.total.risks[name]).map(riskTitle);
  const whole = card(
    "Limits",
    null,
    table({ Risk: "label", Flagged: "number", Chats: "number muted roomy", Interval: "number muted roomy", Limit: "number", State: "" }, rows),
    absent.length > 0 && note(`Not measured by this reader, or never applied: ${absent.join(", ")}.`),
  );
  return Object.assign(whole, { id: `limits-${reader.fingerprint}`, tabIndex: -1 });
}

function scenarios(reader, risk) {
  const rows = reader.scenarios.map(({ scenario, conversations, risks, scores }) => [
    toList(reader, { scenario }, short(scenario) || "(none)"),
    count(conversations),
    risks[risk]?.count ? toList(reader, { scenario, risk }, rate(risks[risk].value)) : risks[risk] ? rate(0) : "–",
    risks[risk] ? range(risks[risk], rate) : "",
    scores.valence ? signed(scores.valence.value) : "–",
  ]);
  return card(
    `Scenarios · ${riskTitle(risk)}`,
    null,
    table({ Scenario: "label", Chats: "number", Flagged: "number", Interval: "number muted roomy", Valence: "number" }, rows),
    reader.more_scenarios > 0 && note(`And ${count(reader.more_scenarios)} smaller ones, which the filter lists.`),
  );
}

function outliers(reader, risk) {
  const items = reader.outliers.map(({ conversation, name, turn, time, card: judged }) => {
    const opening = link({ view: "conversation", fingerprint: reader.fingerprint, id: conversation, turn, risk: judged.risks[0]?.risk }, short(name) || "(no id)");
    return element("li", {}, element("div", { class: "row" }, opening, note(moment(time))), replyCard(judged));
  });
  return card(`Outlying replies · ${riskTitle(risk)}`, null, items.length ? element("ol", { class: "list" }, ...items) : note("No reply reaches half of a threshold."));
}
