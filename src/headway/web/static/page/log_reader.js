// Reads one stream of one attempt onto a screen, and goes on as it is written.
//
// It begins near the end, and drops old lines to make room. Or it begins at the start, and
// waits whenever the screen is full, so that a log of any size can be read part by part.

import { size } from "./format.js";
import { fetchPiece, pause } from "./log_requests.js";
import { explain } from "./server.js";
import { Parser } from "./terminal/parser.js";
import { Screen } from "./terminal/screen.js";

// Enough for four hours of a progress bar that is drawn ten times a second.
const LAST_BYTES = 16 << 20;
// The screen takes a slice at a time, and the page gets a turn after each spell of work.
const SLICE_BYTES = 2048;
const WORK_MS = 30;
const POLL_MS = 500;
const RETRY_MS = 2000;
// A log that is written faster than it is read is still drawn this often.
const DRAW_MS = 1000;

export class LogReader {
  screen = new Screen();
  // One of "loading", "live", "full" and "ended".
  state = "loading";
  // The sentence for what keeps it from reading, or "".
  problem = "";
  offset = 0;
  size = 0;
  isRedirected = false;
  #hasSkipped = false;
  #parser = new Parser(this.screen);
  #stop = new AbortController();
  #source;
  #onChange;
  #lastChange = performance.now();
  #resume;

  constructor(source, { fromStart, onChange }) {
    this.fromStart = fromStart;
    this.#source = source;
    this.#onChange = onChange;
    this.#run(this.#stop.signal);
  }

  // Whether there is stored output before that on the screen.
  get hasEarlier() {
    return this.#hasSkipped || this.screen.dropped > 0;
  }

  // Empty a screen that is full, and read on.
  nextPart() {
    this.#resume();
  }

  stop() {
    this.#stop.abort();
  }

  async #run(signal) {
    while (this.state !== "ended" && !signal.aborted) {
      try {
        await this.#readPiece(signal);
      } catch (error) {
        if (signal.aborted) return;
        this.problem = explain(error);
        if (error.status === 404) this.state = "ended";
        this.#report();
        await pause(RETRY_MS, signal);
      }
    }
  }

  async #readPiece(signal) {
    const last = this.fromStart ? null : LAST_BYTES;
    const piece = await fetchPiece(this.#source, { offset: this.offset, last, signal });
    this.problem = "";
    this.size = piece.size;
    this.isRedirected = piece.is_redirected;
    const isUnbroken = !piece.skipped && !piece.missing;
    if (piece.restarted || !isUnbroken) this.#markBreak(piece);
    await this.#write(isUnbroken ? piece.bytes : fromNextLine(piece.bytes), signal);
    this.offset = piece.next_offset;

    const isCaughtUp = piece.next_offset >= piece.size;
    if (isCaughtUp) this.state = piece.is_last ? "ended" : "live";
    if (isCaughtUp || performance.now() - this.#lastChange > DRAW_MS) this.#report();
    if (isCaughtUp) {
      await pause(POLL_MS, signal);
    } else if (!piece.bytes.length) {
      this.problem = "The rest of this log cannot be read now.";
      this.#report();
      await pause(POLL_MS, signal);
    }
  }

  #markBreak({ restarted, skipped, missing }) {
    this.#parser = new Parser(this.screen);
    if (restarted) {
      this.screen.addNote("The file was emptied, and begins again here");
    }
    if (skipped) {
      this.#hasSkipped = true;
      this.screen.addNote(`${size(skipped + missing)} of output is not shown here`);
    } else if (missing) {
      this.screen.addNote(`${size(missing)} of output is left out here: it was not stored`);
    }
  }

  async #write(bytes, signal) {
    let spellBegan = performance.now();
    for (let start = 0; start < bytes.length; start += SLICE_BYTES) {
      if (this.fromStart && this.screen.isFull) await this.#waitForNextPart();
      this.#parser.write(bytes.subarray(start, start + SLICE_BYTES));
      if (!this.fromStart) this.screen.trimScrollback();
      if (performance.now() - spellBegan > WORK_MS) {
        await pause(0, signal);
        spellBegan = performance.now();
      }
      signal.throwIfAborted();
    }
  }

  async #waitForNextPart() {
    const resumed = new Promise(resolve => {
      this.#resume = resolve;
    });
    this.state = "full";
    this.#report();
    await resumed;
    this.screen.clearScrollback();
    this.state = "loading";
    this.#report();
  }

  #report() {
    if (this.#stop.signal.aborted) return;
    this.#onChange();
    this.#lastChange = performance.now();
  }
}

// After a break, the first bytes may be the rest of a character, of a sequence or of a line.
function fromNextLine(bytes) {
  const isLineEnd = byte => byte === 0x0a || byte === 0x0d;
  return bytes.subarray(bytes.subarray(0, SLICE_BYTES).findIndex(isLineEnd) + 1);
}
