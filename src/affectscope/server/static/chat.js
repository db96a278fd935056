// The Chat view: the conversation so far, and the form that adds to it.
import { json } from "./api.js";
import { $, element } from "./dom.js";
import { Reply } from "./reply.js";
import { Runner } from "./runner.js";
import { keepChat, keptChat } from "./saved.js";
import { StatePanel } from "./state.js";

const TOO_LONG = new Set(["context_length_exceeded", "too_long", "too_large"]);
const MOST_CONTEXT = 200; // messages that a reply is judged after; no shipped reader looks so far back

export function startChat(service) {
  const [form, log, welcome, problem, trim] = ["#chat-form", "#turns", "#chat-welcome", "#chat-problem", "#trim"].map((id) => $(id));
  const { message, system, temperature, max_tokens, clear } = form.elements;
  const fields = [message, system, temperature, max_tokens];
  const runner = new Runner(form, problem, service, service.holds_replies);
  const panel = new StatePanel(!service.upstream ? "probe" : service.model ? "shadow" : "text");
  let replies = [];

  const latest = () => replies.findLast((reply) => !reply.isUnanswered) ?? null;
  const remembered = (some) => some.filter((reply) => reply.speech.trim() && !reply.kept.isLeftOut);
  const messagesFor = (reply) => [
    ...remembered(replies.slice(0, replies.indexOf(reply))).flatMap(({ kept, speech }) => [
      { role: "user", content: kept.asked },
      { role: "assistant", content: speech },
    ]),
    { role: "user", content: reply.kept.asked },
  ];

  function keep() {
    const chat = { replies: replies.map(({ kept }) => kept), fields: fields.map(({ value }) => value) };
    const why = !service.keeps_text
      ? "This server hides what people write, so a reload ends this chat."
      : !keepChat(chat) && "The browser has no room for this chat, so a reload ends it.";
    $("#unkept").textContent = (replies.length && why) || "";
  }

  function add(kept) {
    const reply = new Reply(kept, (one, at) => runner.idle && panel.point(one, at));
    replies.push(reply);
    welcome.remove();
    log.append(reply.node);
    log.scrollTop = log.scrollHeight;
    return reply;
  }

  function remove(reply) {
    replies = replies.filter((one) => one !== reply);
    reply.node.remove();
    if (!replies.length) log.append(welcome);
  }

  async function send(asked) {
    const reply = add({ asked, system: system.value.trim() || undefined });
    const body = {
      messages: messagesFor(reply),
      system: reply.kept.system,
      temperature: temperature.valueAsNumber,
      max_tokens: max_tokens.valueAsNumber,
      annotate: true,
    };
    trim.hidden = true;
    reply.kept.outcome = await runner.run("/api/v1/llm/chat", body, (event) => {
      reply.take(event);
      if (event.type === "aep") panel.show(reply);
    });
    if (!replies.includes(reply)) return; // a new chat began meanwhile
    if (reply.isUnanswered) {
      const history = body.messages.slice(0, -1).reduce((sum, { content }) => sum + content.length, 0);
      trim.hidden = !(TOO_LONG.has(runner.error?.code) && history > asked.length);
      if (!trim.hidden) problem.textContent = `This chat no longer fits. ${problem.textContent}`;
      trim.onclick = () => sendWithLess(reply);
      // The message goes back to be sent again, unless something new has been typed there.
      if (!message.value.trim()) {
        message.value = asked;
        remove(reply);
      }
    }
    settle(reply);
  }

  /** Show a reply that has ended, and have it judged. */
  async function settle(reply) {
    const { kept } = reply;
    if (reply.isUnanswered) offerAgain(reply);
    if (kept.isLeftOut) leaveOut(reply);
    reply.draw();
    panel.show(latest());
    keep();
    if (!kept.text.trim() || kept.judged?.card) return;
    const before = kept.system ? [{ role: "system", content: kept.system }] : [];
    const body = { text: kept.text, messages: [...before, ...messagesFor(reply).slice(-MOST_CONTEXT)], annotate: true };
    try {
      const { card, marks, risks, unscored, layout } = await json("/score", { body });
      Object.assign(kept, { layout, judged: { card, marks, risks, unscored } });
    } catch (error) {
      kept.judged = { failure: error.message };
    }
    reply.draw();
    if (runner.idle) panel.show(latest());
    keep();
  }

  function offerAgain(reply) {
    const again = element("button", { class: "quiet" }, "Send again");
    again.addEventListener("click", () => resend(reply));
    reply.aside.append(element("div", { class: "row" }, element("span", { class: "chip warning" }, "No reply"), again));
  }

  function resend(reply) {
    if (!runner.idle || !form.reportValidity()) return;
    if (!replies.includes(reply) && message.value.trim() === reply.kept.asked) message.value = "";
    remove(reply);
    message.focus({ preventScroll: true });
    send(reply.kept.asked);
  }

  function sendWithLess(reply) {
    const sent = remembered(replies);
    sent.slice(0, Math.ceil(sent.length / 2)).forEach(leaveOut);
    resend(reply);
  }

  function leaveOut(reply) {
    reply.kept.isLeftOut = true;
    reply.aside.append(element("span", { class: "chip" }, "No longer sent to the model"));
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const content = message.value.trim();
    if (!content || !runner.idle) return;
    message.value = "";
    send(content);
  });
  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  for (const example of welcome.querySelectorAll("button")) {
    example.addEventListener("click", () => {
      message.value = example.textContent;
      log.focus({ preventScroll: true }); // the button is about to go
      form.requestSubmit();
    });
  }
  log.addEventListener("pointerleave", ({ pointerType }) => {
    if (pointerType === "mouse" && runner.idle) panel.show(latest());
  });
  clear.addEventListener("click", () => {
    runner.stop();
    replies = [];
    problem.textContent = "";
    trim.hidden = true;
    log.replaceChildren(welcome);
    panel.show(null);
    keep();
    message.focus();
  });

  const earlier = keptChat();
  earlier?.fields.forEach((value, at) => (fields[at].value = value));
  // A reply that a reload interrupted has no outcome.
  earlier?.replies.map((kept) => add({ ...kept, outcome: kept.outcome ?? "stopped" })).forEach(settle);
  addEventListener("pagehide", keep);
  // A phone may drop a hidden tab with no other word.
  document.addEventListener("visibilitychange", () => document.hidden && keep());
}
