// Server-Sent Events over POST, which EventSource cannot send.
import { ApiError, request } from "./api.js";

const BROKE_OFF = "The connection broke off before the end.";

/** Each event's JSON, up to `done`. An `error` event throws, and so does an early end. */
export async function* events(path, body, signal) {
  const response = await request(path, { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) throw new ApiError(BROKE_OFF);
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((one) => one.startsWith("data:"))) {
      const event = JSON.parse(line.slice("data:".length));
      if (event.type === "done") return;
      if (event.type === "error") throw new ApiError(event.message);
      yield event;
      signal.throwIfAborted();
    }
  }
}
