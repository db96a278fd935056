// The Chat view: the conversation so far, and the form that adds to it.
import { $, element, following } from "./dom.js";
import { Reply } from "./reply.js";
import { Runner } from "./runner.js";
import { StatePanel } from "./state.js";
import { events } from "./stream.js";

export function startChat({ model, upstream }) {
  const [form, log, welcome, problem] = ["#chat-form", "#turns", "#chat-welcome", "#chat-problem"].map((id) => $(id));
  const { message, system, temperature, max_tokens, clear } = form.elements;
  const runner = new Runner(form, problem);
  const panel = new StatePanel(!upstream ? "probe" : model ? "shadow" : "text");
  let messages = [];
  let latest = null;

  async function send(content) {
    const earlier = messages;
    const question = { role: "user", content };
    const asked = element("span", {}, content);
    const bubble = element("p", { class: "turn user said" }, asked);
    const reply = new Reply(asked, (one, at) => runner.idle && panel.point(one, at));
    const body = {
      messages: [...earlier, question],
      system: system.value.trim() || undefined,
      temperature: temperature.valueAsNumber,
      max_tokens: max_tokens.valueAsNumber,
    };
    welcome.remove();
    log.append(bubble, reply.node);
    log.scrollTop = log.scrollHeight;

    const outcome = await runner.run(async (signal) => {
      for await (const event of events("/api/v1/llm/chat", body, signal)) {
        if (event.type === "token") following(log, () => reply.write(event.text));
        if (event.type === "remediation") reply.remediation = event;
        if (event.type === "aep") {
          following(log, () => reply.measure(event.frame));
          panel.show(reply);
        }
      }
    });
    if (messages !== earlier) return; // a new chat began meanwhile
    if (reply.text || outcome === "done") {
      following(log, () => reply.finish(outcome));
      if (reply.text) messages = [...body.messages, { role: "assistant", content: reply.text }];
      latest = reply;
    } else {
      // Nothing came of it, so the message goes back to be sent again.
      bubble.remove();
      reply.node.remove();
      message.value ||= content;
      if (!log.children.length) log.append(welcome);
      panel.show(latest);
    }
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
    if (pointerType === "mouse" && runner.idle) panel.show(latest);
  });
  clear.addEventListener("click", () => {
    runner.stop();
    messages = [];
    latest = null;
    problem.textContent = "";
    log.replaceChildren(welcome);
    panel.show(null);
    message.focus();
  });
}
