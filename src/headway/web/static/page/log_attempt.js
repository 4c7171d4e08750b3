// One attempt's section of a log: a bar that says how it went, and its output while it is open.

import { fill, h } from "./dom.js";
import { percent, size, when } from "./format.js";
import { followEnd, isBeingRead, keepAtEnd, scrollTo, selectedRange } from "./log_pane.js";
import { LogReader } from "./log_reader.js";
import { download } from "./log_requests.js";
import { notify } from "./notices.js";
import { explain } from "./server.js";
import { ScreenView } from "./terminal/view.js";
import { button } from "./widgets.js";

const FAILURES = {
  time: "ran out of time",
  memory: "ran out of memory",
  start: "could not start",
  files: "failed over its files",
  lost: "lost its worker",
};

export class AttemptSection {
  #bar = h("div", { class: "attempt-bar" });
  #output = h("div", {});
  #more = h("div", { class: "attempt-more" });
  element = h("div", { class: "attempt" }, this.#bar, this.#output, this.#more);
  #attempt;
  #source;
  // These two are null while the section is closed.
  #reader = null;
  #view = null;
  #hasDrawnEnd = false;
  // While a download goes on: the `size` that it has so far, and the controller to `stop` it.
  #download = null;

  // `attempt` is an `AttemptOutline` of views/task_log.py, and `source` says what to read of it.
  update(attempt, source) {
    const hasNewSource =
      source.stream !== this.#source?.stream || source.node !== this.#source.node;
    // An attempt that was given up for lost goes on if its worker returns.
    const isRevived = this.#attempt?.ended && this.#attempt.ended !== attempt.ended;
    this.#attempt = attempt;
    this.#source = source;
    if (this.#reader && (hasNewSource || isRevived)) this.open();
    this.#drawBar();
  }

  open({ fromStart = false } = {}) {
    this.#reader?.stop();
    this.#view = new ScreenView();
    this.#hasDrawnEnd = false;
    this.#output.replaceChildren(this.#view.element);
    this.#reader = new LogReader(this.#source, { fromStart, onChange: () => this.draw() });
    this.draw();
  }

  close() {
    this.#reader?.stop();
    this.#reader = null;
    this.#view = null;
    this.#output.replaceChildren();
    this.#more.replaceChildren();
    this.#drawBar();
  }

  remove() {
    this.close();
    this.element.remove();
  }

  draw() {
    if (!this.#reader) return;
    const { screen, state, fromStart } = this.#reader;
    this.#drawBar();
    fill(this.#more, state === "full" && button("Show the next part", () => this.#showNextPart()));
    if (this.#isHeldStill()) return;
    const hasChanged = this.#view.draw(screen, selectedRange());
    if (hasChanged) keepAtEnd();
    this.#hasDrawnEnd = !fromStart && state !== "loading";
  }

  // To drop old lines would move the text that the user is reading.
  #isHeldStill() {
    return this.#hasDrawnEnd && this.#reader.screen.dropped > this.#view.dropped && isBeingRead();
  }

  #drawBar() {
    const { number, worker, started } = this.#attempt;
    const isOpen = this.#reader !== null;
    const ending = endingOf(this.#attempt);
    const status = isOpen && this.#status();
    fill(
      this.#bar,
      link(`Attempt ${number}`, () => this.#toggle(), { "aria-expanded": String(isOpen) }),
      h("span", { class: ending.tone }, ending.text),
      h("span", { class: "quiet gap tight" }, `${worker}, ${when(started)}`),
      isOpen && this.#downloadButton(),
      status && h("p", {}, status),
    );
  }

  // What the user must know about the text below, if anything.
  #status() {
    const reader = this.#reader;
    if (reader.problem) return h("span", { class: "bad" }, reader.problem);
    if (reader.state === "loading") {
      return reader.size ? `Reading: ${percent(reader.offset / reader.size)}` : "Reading";
    }
    if (reader.size === 0) {
      const { stream } = this.#source;
      if (reader.state === "live") return `Nothing on ${stream} yet.`;
      if (reader.isRedirected) return `Its file for ${stream} is empty, gone or not readable.`;
      return `Nothing on ${stream}.`;
    }
    if (this.#isHeldStill()) {
      return [
        h("span", { class: "wary" }, "New output waits while you read. "),
        link("Show the end", () => this.#showEnd()),
      ];
    }
    if (!reader.hasEarlier && reader.state !== "full") return null;
    const shown = reader.fromStart ? "a part" : "the end";
    return [
      h("span", { class: "wary" }, `Only ${shown} of this log of ${size(reader.size)} is shown. `),
      reader.hasEarlier && link("Show from the start", () => this.#showFromStart()),
      " ",
      reader.fromStart && link("Show the end", () => this.#showEnd()),
    ];
  }

  #toggle() {
    if (this.#reader) {
      this.close();
    } else {
      this.open();
      if (this.element.nextSibling) scrollTo(this.element);
    }
  }

  #showFromStart() {
    this.open({ fromStart: true });
    this.#goToTop();
  }

  #showNextPart() {
    getSelection().removeAllRanges();
    this.#reader.nextPart();
    this.#goToTop();
  }

  #showEnd() {
    getSelection().removeAllRanges();
    this.open();
    this.#goToTop();
    if (!this.element.nextSibling) followEnd();
  }

  // The button that was pressed is about to go, so the focus moves too.
  #goToTop() {
    scrollTo(this.element);
    this.element.closest("#log").focus({ preventScroll: true });
  }

  #downloadButton() {
    const key = { "data-key": "download" };
    if (!this.#download) return link("Download", () => this.#save(), key);
    const { size: sizeSoFar, stop } = this.#download;
    return link(`Cancel the download (${size(sizeSoFar)})`, () => stop.abort(), key);
  }

  // A download goes on when the user moves to another task or view.
  async #save() {
    const stop = new AbortController();
    const onProgress = sizeSoFar => {
      this.#download = { size: sizeSoFar, stop };
      this.#drawBar();
    };
    onProgress(0);
    try {
      await download(this.#source, { onProgress, signal: stop.signal });
    } catch (error) {
      if (!stop.signal.aborted) notify(`The log was not downloaded. ${explain(error)}`);
    }
    this.#download = null;
    this.#drawBar();
  }
}

function link(label, onclick, attributes) {
  return button(label, onclick, { class: "plain", ...attributes });
}

function endingOf({ ended, failure, interrupted, signal, exit_code: exitCode }) {
  if (!ended) return { tone: "busy", text: "under way" };
  if (failure === "exit") return { tone: "bad", text: `failed with exit code ${exitCode}` };
  if (failure === "signal" && signal) return { tone: "bad", text: `ended by signal ${signal}` };
  if (failure) return { tone: "bad", text: FAILURES[failure] ?? "failed" };
  if (interrupted) return { tone: "wary", text: "interrupted" };
  return { tone: "good", text: "succeeded" };
}
