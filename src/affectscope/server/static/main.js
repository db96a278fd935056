// Ask the server what it offers, and start those views.
import { json, request } from "./api.js";
import { startChat } from "./chat.js";
import { $ } from "./dom.js";
import { startDuet } from "./duet.js";
import { holdToKey } from "./saved.js";
import { startScore } from "./score.js";
import { startTabs } from "./tabs.js";
import { Waiting } from "./waiting.js";

const POLL_MILLISECONDS = 1000;

async function start() {
  const service = await json("/api/v1/service");
  holdToKey();
  $("#dashboard").hidden = !service.dashboard;
  $("#no-model").hidden = service.chat;
  $("#chat").hidden = $("#duet").hidden = !service.chat;
  startScore(service);
  startTabs(service.chat ? "chat" : "score");
  if (!service.chat) return;
  startChat(service);
  startDuet(service);
  $("#model").textContent = "Loading the model…";
  const waiting = new Waiting([...document.querySelectorAll(".waiting")], service);
  await modelLoaded(waiting).finally(() => waiting.end());
  $("#model").textContent = service.upstream ? "An upstream model" : service.model;
  for (const button of document.getElementsByName("go")) button.disabled = false;
}

async function modelLoaded(waiting) {
  const notes = [$("#loading"), $("#duet-progress")];
  for (;;) {
    waiting.start(); // an upstream is asked for its model's name, and may hang
    const refusal = await request("/api/v1/llm/ready").then(() => null, (error) => error);
    if (refusal && refusal.status !== 503) throw refusal;
    for (const note of notes) note.textContent = refusal?.message ?? "";
    $("#loading").hidden = !refusal;
    if (!refusal) return;
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

$("#unreachable button").addEventListener("click", () => location.reload());
start().catch((error) => {
  $("#unreachable").hidden = false;
  $("#unreachable .problem").textContent = error.message;
});
