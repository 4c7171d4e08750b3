// One line of a terminal: its cells while the cursor can reach it, and then only its text.

import { PLAIN } from "./style.js";

// After so many changes of style, the rest of a line keeps the last one.
const MAX_RUNS = 200;
// An element costs the browser about as much as so many characters do.
const ELEMENT_WEIGHT = 80;
// A character that is two cells wide has this in its second cell.
const SECOND_HALF = "";
// Combining marks beyond this length of a cell are left out.
const MAX_CELL_LENGTH = 16;

const ZERO_WIDTH = /[\p{Mn}\p{Me}\p{Cf}]/u;
const EMOJI = /(?!\p{Regional_Indicator})\p{Emoji_Presentation}/u;
const EAST_ASIAN_WIDE =
  /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\uff01-\uff60\u{20000}-\u{3fffd}]/u;

// How many cells a character takes.
export function widthOf(character) {
  const code = character.charCodeAt(0);
  const isLatinOrBar = code < 0x300 || (code >= 0x2500 && code <= 0x259f);
  if (isLatinOrBar) return 1;
  if (ZERO_WIDTH.test(character)) return 0;
  return EAST_ASIAN_WIDE.test(character) || EMOJI.test(character) ? 2 : 1;
}

export class Line {
  // It grows with every change, so that a view can tell what to draw again.
  version = 0;
  // Whether it was too long, and goes on in the next line.
  isWrapped = false;
  #cells = [];
  #styles = [];
  #runs = null;

  put(column, character, width, style) {
    while (this.#cells.length < column) {
      this.#cells.push(" ");
      this.#styles.push(PLAIN);
    }
    this.#splitWideCharacterAt(column);
    this.#splitWideCharacterAt(column + width);
    this.#cells[column] = character;
    this.#styles[column] = style;
    if (width === 2) {
      this.#cells[column + 1] = SECOND_HALF;
      this.#styles[column + 1] = style;
    }
    this.#onChange();
  }

  // Add a combining mark to the character before a column.
  combine(column, mark) {
    const base = this.#cells[column - 1] === SECOND_HALF ? column - 2 : column - 1;
    if (this.#cells[base]?.length < MAX_CELL_LENGTH) {
      this.#cells[base] += mark;
      this.#onChange();
    }
  }

  erase(start, end) {
    this.#splitWideCharacterAt(start);
    this.#splitWideCharacterAt(end);
    this.#cells.fill(" ", start, end);
    this.#styles.fill(PLAIN, start, end);
    this.#onChange();
  }

  eraseFrom(start) {
    this.remove(start, Infinity);
    this.isWrapped = false;
  }

  // Take cells out, and move the rest to the left.
  remove(start, count) {
    this.#splitWideCharacterAt(start);
    this.#splitWideCharacterAt(start + count);
    this.#cells.splice(start, count);
    this.#styles.splice(start, count);
    this.#onChange();
  }

  // Give up the cells of a line that can change no more.
  freeze() {
    this.#runs = this.runs;
    this.#cells = null;
    this.#styles = null;
  }

  // Its text without trailing blanks, as pieces that each have one style.
  get runs() {
    this.#runs ??= this.#findRuns();
    return this.#runs;
  }

  get isBlank() {
    return this.runs.length === 0;
  }

  // What it costs to show, in characters.
  get weight() {
    const length = this.runs.reduce((sum, run) => sum + run.text.length, 0);
    return length + ELEMENT_WEIGHT * Math.max(this.runs.length, 1);
  }

  #findRuns() {
    const cells = this.#cells;
    const styles = this.#styles;
    let length = cells.length;
    while (!this.isWrapped && cells[length - 1] === " " && styles[length - 1] === PLAIN) length--;
    const runs = [];
    let start = 0;
    for (let end = 1; end <= length; end++) {
      if (end === length || (styles[end] !== styles[start] && runs.length < MAX_RUNS)) {
        runs.push({ text: cells.slice(start, end).join(""), style: styles[start] });
        start = end;
      }
    }
    return runs;
  }

  // A wide character that loses one half loses both.
  #splitWideCharacterAt(column) {
    if (column < this.#cells.length && this.#cells[column] === SECOND_HALF) {
      this.#cells.fill(" ", column - 1, column + 1);
    }
  }

  #onChange() {
    this.version++;
    this.#runs = null;
  }
}
