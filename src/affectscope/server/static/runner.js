// One stream at a time for a form, whose `go` button gives way to `stop` meanwhile.
import { $ } from "./dom.js";
import { events } from "./stream.js";
import { Waiting } from "./waiting.js";

const DOUBLE_CLICK_MILLISECONDS = 500;

export class Runner {
  error = null; // why the last run failed
  #controller = null;

  /** `holds` is whether the server shows a reply only once it has checked it. */
  constructor(form, problem, service, holds = false) {
    this.form = form;
    this.problem = problem;
    this.waiting = new Waiting([$(".waiting", form.closest(".view"))], service, holds);
    ignoreSecondClicks(form);
    form.elements.stop.addEventListener("click", () => this.stop());
    document.addEventListener("keydown", ({ key }) => {
      if (key === "Escape" && form.offsetParent) this.stop();
    });
    // Otherwise the request would be sent again, with the last key's words under the new one.
    addEventListener("keychange", () => this.stop());
    // A wrong value in closed settings would block the form with no word of why.
    form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
  }

  get idle() {
    return !this.#controller && !this.form.elements.go.disabled;
  }

  stop() {
    this.#controller?.abort();
  }

  /** Give each event of a stream to `take`, and say how it ended: "done", "stopped" or "failed". */
  async run(path, body, take) {
    const { go, stop } = this.form.elements;
    const { signal } = (this.#controller = new AbortController());
    this.error = null;
    this.problem.textContent = "";
    swap(go, stop);
    this.waiting.start();
    try {
      for await (const event of events(path, body, signal)) {
        // A frame is our own reading, and no sign of life from the model.
        if (event.type !== "aep") this.waiting.start(event.type === "thinking");
        take(event);
      }
      return "done";
    } catch (error) {
      if (signal.aborted) return "stopped";
      this.error = error;
      this.problem.textContent = error.message;
      return "failed";
    } finally {
      this.#controller = null;
      this.waiting.end();
      swap(stop, go);
    }
  }
}

/** The two buttons share a place, so the second half of a double click or tap would undo the first. */
function ignoreSecondClicks(form) {
  const { go, stop } = form.elements;
  let last = -Infinity;
  function guard(event) {
    if (event.target !== go && event.target !== stop) return;
    if (event.detail < 2 && event.timeStamp - last > DOUBLE_CLICK_MILLISECONDS) {
      last = event.timeStamp;
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }
  form.addEventListener("click", guard, true);
}

function swap(leaving, coming) {
  const focused = document.activeElement === leaving;
  leaving.hidden = true;
  coming.hidden = false;
  if (focused) coming.focus({ preventScroll: true });
}
