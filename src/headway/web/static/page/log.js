// One task's log: which stream and node are shown, and a section for each attempt.

import { byId, fill, h } from "./dom.js";
import { size } from "./format.js";
import { AttemptSection } from "./log_attempt.js";
import { followEnd, isBeingRead } from "./log_pane.js";
import { fetchOutline, pause } from "./log_requests.js";
import { explain } from "./server.js";
import { button } from "./widgets.js";

const OUTLINE_MS = 1500;

// The TaskLog that is shown, or null.
let shown = null;

export const log = {
  get index() {
    return shown?.index ?? null;
  },

  // Show the first of these tasks, unless one is shown already.
  suggest(job, tasks) {
    if (!shown) this.open(job, tasks[0]);
  },

  open(job, task, takeFocus = false) {
    this.close();
    shown = new TaskLog(job.id, task.index);
    byId("logs").hidden = false;
    if (takeFocus) byId("logs").focus();
  },

  close() {
    shown?.close();
    shown = null;
    byId("logs").hidden = true;
  },
};

// What was held still while the user read it can now be drawn.
document.addEventListener("selectionchange", () => shown?.drawOutput());
byId("log").addEventListener("follow", () => shown?.drawOutput());

class TaskLog {
  #job;
  // The latest `LogOutline` of views/task_log.py.
  #outline = null;
  #stream = "stdout";
  // Until the user chooses, the stream and the node follow the task's failures.
  #isStreamChosen = false;
  #chosenNode = null;
  // By the number of their attempt.
  #sections = new Map();
  #stop = new AbortController();

  constructor(job, index) {
    this.#job = job;
    this.index = index;
    this.#drawHead();
    this.#watch();
    followEnd();
  }

  close() {
    this.#stop.abort();
    for (const section of this.#sections.values()) section.remove();
    fill(byId("log-note"));
  }

  drawOutput() {
    for (const section of this.#sections.values()) section.draw();
  }

  // Ask for the outline now, and again and again. Even a task that has ended can be retried.
  async #watch() {
    this.#stop.abort();
    this.#stop = new AbortController();
    const { signal } = this.#stop;
    while (!signal.aborted) {
      try {
        const node = this.#chosenNode ?? (isBeingRead() ? this.#outline?.node : null);
        const outline = await fetchOutline({ job: this.#job, index: this.index, node }, signal);
        signal.throwIfAborted();
        this.#outline = outline;
        if (!this.#isStreamChosen && !isBeingRead()) {
          this.#stream = streamToShow(outline, this.#stream);
        }
        this.#draw();
      } catch (error) {
        if (!signal.aborted) fill(byId("log-note"), explain(error));
      }
      await pause(OUTLINE_MS, signal);
    }
  }

  #chooseStream(stream) {
    this.#stream = stream;
    this.#isStreamChosen = true;
    this.#draw();
    followEnd();
  }

  #chooseNode(node) {
    this.#chosenNode = node;
    followEnd();
    this.#watch();
  }

  #draw() {
    this.#drawHead();
    fill(byId("log-note"), noteFor(this.#outline, this.#stream));
    this.#drawSections();
  }

  #drawHead() {
    fill(
      byId("log-head"),
      h("h2", {}, `Logs of ${this.#job}.${this.index}`),
      this.#outline && [h("div", { class: "bar" }, this.#streamButtons()), this.#nodeMenu()],
    );
  }

  #streamButtons() {
    const { sizes } = this.#outline;
    if (!("stderr" in sizes)) return null;
    return Object.entries(sizes).map(([stream, bytes]) => {
      const label = bytes === null ? stream : `${stream} (${bytes ? size(bytes) : "empty"})`;
      const attributes = { "aria-pressed": String(stream === this.#stream), "data-key": stream };
      return button(label, () => this.#chooseStream(stream), attributes);
    });
  }

  #nodeMenu() {
    const { workers, node: shownNode } = this.#outline;
    if (workers.length < 2) return null;
    const options = workers.map((worker, node) =>
      h("option", { value: node, selected: node === shownNode }, `Node ${node}: ${worker}`),
    );
    const onchange = event => this.#chooseNode(Number(event.target.value));
    return h("select", { "aria-label": "Node", onchange }, options);
  }

  #drawSections() {
    const { attempts, node } = this.#outline;
    const numbers = new Set(attempts.map(attempt => attempt.number));
    // The server forgets an attempt that turns out never to have started.
    for (const [number, section] of this.#sections) {
      if (!numbers.has(number)) {
        section.remove();
        this.#sections.delete(number);
      }
    }
    const latest = attempts.at(-1)?.number;
    const hasNewAttempt = attempts.length > 0 && !this.#sections.has(latest);
    const task = { job: this.#job, index: this.index, stream: this.#stream, node };
    for (const attempt of attempts) {
      this.#sectionOf(attempt.number).update(attempt, { ...task, attempt: attempt.number });
    }
    if (hasNewAttempt) this.#followAttempt(latest);
  }

  #sectionOf(number) {
    if (!this.#sections.has(number)) {
      const section = new AttemptSection();
      this.#sections.set(number, section);
      byId("log-attempts").append(section.element);
    }
    return this.#sections.get(number);
  }

  // The attempt before it stays open, so that its last lines can still be read.
  #followAttempt(latest) {
    for (const [number, section] of this.#sections) {
      if (number < latest - 1 && !isBeingRead()) section.close();
    }
    this.#sections.get(latest).open();
  }
}

// The stream that has the failure, or else one that has any output.
function streamToShow({ failure_stream: failureStream, sizes }, current) {
  if (failureStream) return failureStream;
  if (sizes[current]) return current;
  return Object.keys(sizes).find(stream => sizes[stream]) ?? current;
}

function noteFor({ attempts, shared }, stream) {
  if (!attempts.length) return "This task has not started.";
  if (shared.includes(stream)) return "The job's other tasks write to the same file.";
  return "";
}
