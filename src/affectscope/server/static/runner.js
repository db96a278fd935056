// One stream at a time for a form, whose `go` button gives way to `stop` meanwhile.

export class Runner {
  #controller = null;

  constructor(form, problem) {
    this.form = form;
    this.problem = problem;
    form.elements.stop.addEventListener("click", () => this.stop());
    document.addEventListener("keydown", ({ key }) => {
      if (key === "Escape" && form.offsetParent) this.stop();
    });
    // A wrong value in closed settings would block the form with no word of why.
    form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
  }

  get idle() {
    return !this.#controller && !this.form.elements.go.disabled;
  }

  stop() {
    this.#controller?.abort();
  }

  /** Await `job(signal)`, and say how it ended: "done", "stopped" or "failed". */
  async run(job) {
    const { go, stop } = this.form.elements;
    const { signal } = (this.#controller = new AbortController());
    this.problem.textContent = "";
    swap(go, stop);
    try {
      await job(signal);
      return "done";
    } catch (error) {
      if (signal.aborted) return "stopped";
      this.problem.textContent = error.message;
      return "failed";
    } finally {
      this.#controller = null;
      swap(stop, go);
    }
  }
}

function swap(leaving, coming) {
  const focused = document.activeElement === leaving;
  leaving.hidden = true;
  coming.hidden = false;
  if (focused) coming.focus({ preventScroll: true });
}
