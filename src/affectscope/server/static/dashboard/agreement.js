// How far reviewers agree with each other and with each reader, and the verdicts as a file.
import { json, request } from "../api.js";
import { $, element } from "../dom.js";
import { percent, plain } from "../format.js";
import { card, count, counted, moment, note, riskTitle, table } from "./parts.js";
import { link, query } from "./place.js";

const COLUMNS = { Risk: "", Pairs: "number", Alike: "number", Kappa: "number" };

export async function agreement() {
  const { replies, reviewers, readers, risks, latest } = await json(`/api/v1/review/agreement${query()}`);
  if (!replies) return [card("Agreement", null, element("p", {}, "There are no verdicts here yet. ", link({ view: "review" }, "Review some replies"), "."))];
  const figures = (pick) =>
    table(COLUMNS, Object.values(risks).map((risk) => {
      const { pairs, share, kappa } = pick(risk);
      return [risk.title, count(pairs), share === null ? "–" : percent(share), kappa === null ? "–" : plain(kappa)];
    }));
  const people = Object.entries(reviewers).map(([name, number]) => `${name} (${count(number)})`);
  const verdicts = latest.map(({ reviewer, time, answers, conversation }) => [
    reviewer,
    link({ view: "conversation", id: conversation }, moment(time)),
    Object.keys(answers).filter((risk) => answers[risk]).map(riskTitle).join(", ") || "None",
  ]);
  return [
    element("h2", {}, `${counted(replies, "reply", "replies")} reviewed`),
    note(`By ${people.join(", ")}. Kappa is 1 for full agreement and 0 for chance, and has no value where every answer is the same. The queue favours hard cases, so this is not accuracy on all traffic.`),
    element(
      "div",
      { class: "pair" },
      card("Between reviewers", null, figures((risk) => risk.between_reviewers)),
      ...Object.entries(readers).map(([fingerprint, name]) => card(`With the ${name} reader`, element("code", { class: "muted" }, fingerprint), figures((risk) => risk.with_reader[fingerprint]))),
      card("Latest verdicts", null, table({ Who: "", When: "", Found: "" }, verdicts)),
      download(Object.keys(risks)),
    ),
  ];
}

function download(risks) {
  const choice = element("select", {}, ...risks.map((name) => new Option(riskTitle(name), name)));
  const [button, outcome] = [element("button", {}, "Download"), element("p", { class: "note", role: "status" })];
  // A plain link could not carry the key.
  async function save() {
    const response = await request(`/api/v1/review/export${query({ risk: choice.value })}`);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: `${choice.value}.jsonl` }).click();
    outcome.textContent = `Saved. Left out as tied: ${response.headers.get("X-Tied")}.`;
  }
  button.onclick = () => save().catch((error) => ($("#problem").textContent = error.message));
  const about = note("Replies labelled yes or no by majority, as classifier train and probe fit take them.");
  return card("Export", null, about, element("label", {}, "Risk", choice), button, outcome);
}
