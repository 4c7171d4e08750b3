// What a terminal would show of a program's output, with the lines that have scrolled off it.
//
// The program had no real size to go by, so the screen is wide and tall enough for any progress
// display. Its size also bounds what one sequence can cost. A line feed begins a new line, as it
// does behind a terminal's driver.

import { Line, widthOf } from "./line.js";
import { PLAIN, restyled } from "./style.js";

const COLUMNS = 2000;
const ROWS = 100;
const TAB_WIDTH = 8;
// The scrollback is full at this sum of `Line.weight`: about 25,000 lines of 80 characters.
const MAX_SCROLLBACK_WEIGHT = 4_000_000;

export class Screen {
  // How many lines have been dropped from the start of the scrollback.
  dropped = 0;
  #scrollback = [];
  #scrollbackWeight = 0;
  // The lines that the cursor can reach.
  #rows = [new Line()];
  #row = 0;
  #column = 0;
  #style = PLAIN;
  #saved = { row: 0, column: 0 };

  // The scrollback, and then the rows up to the last that has text.
  get lines() {
    return this.#scrollback.concat(this.#usedRows());
  }

  get isFull() {
    return this.#scrollbackWeight > MAX_SCROLLBACK_WEIGHT;
  }

  // Drop the oldest lines, until the scrollback is no longer full.
  trimScrollback() {
    let count = 0;
    while (this.isFull) {
      this.#scrollbackWeight -= this.#scrollback[count].weight;
      count++;
    }
    this.#scrollback.splice(0, count);
    this.dropped += count;
  }

  clearScrollback() {
    this.dropped += this.#scrollback.length;
    this.#scrollback = [];
    this.#scrollbackWeight = 0;
  }

  // Add a line of our own, which the program's cursor cannot reach.
  addNote(text) {
    this.#clear();
    this.#style = { inverse: true };
    this.onText(` ${text} `);
    this.#style = PLAIN;
    this.#clear();
  }

  onText(text) {
    for (const character of text) {
      const width = widthOf(character);
      if (width === 0) {
        this.#line.combine(this.#column, character);
        continue;
      }
      if (this.#column + width > COLUMNS) {
        this.#line.isWrapped = true;
        this.#line.version++;
        this.#newLine();
      }
      this.#line.put(this.#column, character, width, this.#style);
      this.#column += width;
    }
  }

  onControlCharacter(character) {
    switch (character) {
      case "\n":
      case "\v":
      case "\f":
        return this.#newLine();
      case "\r":
        return this.#moveTo(this.#row, 0);
      case "\b":
        return this.#moveTo(this.#row, this.#column - 1);
      case "\t":
        return this.#moveTo(this.#row, this.#column - (this.#column % TAB_WIDTH) + TAB_WIDTH);
    }
  }

  onShortSequence(command) {
    switch (command) {
      case "7":
        return this.#saveCursor();
      case "8":
        return this.#restoreCursor();
      case "E":
        return this.#newLine();
      case "M":
        return this.#moveTo(this.#row - 1, this.#column);
      case "c":
        this.#style = PLAIN;
        return this.#clear();
    }
  }

  // Commands that are not listed have no effect, as on a terminal that lacks them.
  onControlSequence(command, parameters) {
    if (command === "m") {
      this.#style = restyled(this.#style, parameters);
      return;
    }
    const [first, second] = parameters.split(";").map(Number);
    const count = first || 1;
    switch (command) {
      case "A":
        return this.#moveTo(this.#row - count, this.#column);
      case "B":
        return this.#moveTo(this.#row + count, this.#column);
      case "C":
        return this.#moveTo(this.#row, this.#column + count);
      case "D":
        return this.#moveTo(this.#row, this.#column - count);
      case "E":
        return this.#moveTo(this.#row + count, 0);
      case "F":
        return this.#moveTo(this.#row - count, 0);
      case "G":
        return this.#moveTo(this.#row, count - 1);
      case "H":
      case "f":
        return this.#moveTo(count - 1, (second || 1) - 1);
      case "d":
        return this.#moveTo(count - 1, this.#column);
      case "J":
        return this.#eraseInScreen(first);
      case "K":
        return this.#eraseInLine(first);
      case "L":
        return this.#insertLines(count);
      case "M":
        return this.#deleteLines(count);
      case "P":
        return this.#line.remove(this.#column, count);
      case "X":
        return this.#line.erase(this.#column, this.#column + count);
      case "s":
        return this.#saveCursor();
      case "u":
        return this.#restoreCursor();
    }
  }

  get #line() {
    return this.#rows[this.#row];
  }

  #moveTo(row, column) {
    this.#row = clamp(row, 0, ROWS - 1);
    this.#column = clamp(column, 0, COLUMNS - 1);
    while (this.#rows.length <= this.#row) this.#rows.push(new Line());
  }

  #saveCursor() {
    this.#saved = { row: this.#row, column: this.#column };
  }

  #restoreCursor() {
    this.#moveTo(this.#saved.row, this.#saved.column);
  }

  #newLine() {
    if (this.#row === ROWS - 1) {
      this.#addToScrollback(this.#rows.shift());
      // The saved cursor stays with its line, as it would on a screen with room below.
      this.#saved.row--;
    }
    this.#moveTo(this.#row + 1, 0);
  }

  #addToScrollback(line) {
    line.freeze();
    this.#scrollback.push(line);
    this.#scrollbackWeight += line.weight;
  }

  #usedRows() {
    return this.#rows.slice(0, this.#rows.findLastIndex(line => !line.isBlank) + 1);
  }

  // Clearing the whole screen loses nothing: its text goes to the scrollback.
  #clear() {
    for (const line of this.#usedRows()) this.#addToScrollback(line);
    this.#rows = [];
    this.#moveTo(0, 0);
  }

  // The mode is 0 for what is after the cursor, 1 for what is before it, and 2 for all.
  #eraseInLine(mode) {
    if (mode === 0) this.#line.eraseFrom(this.#column);
    if (mode === 1) this.#line.erase(0, this.#column + 1);
    if (mode === 2) this.#line.eraseFrom(0);
  }

  #eraseInScreen(mode) {
    const isHome = this.#row === 0 && this.#column === 0;
    if (mode === 2 || (mode === 0 && isHome)) {
      this.#clear();
    } else if (mode === 0) {
      this.#eraseInLine(mode);
      this.#rows.length = this.#row + 1;
    } else if (mode === 1) {
      this.#eraseInLine(mode);
      for (const line of this.#rows.slice(0, this.#row)) line.eraseFrom(0);
    }
  }

  // Lines that are pushed down stay, and the oldest scroll off instead.
  #insertLines(count) {
    const blanks = Array.from({ length: Math.min(count, ROWS - this.#row) }, () => new Line());
    this.#rows.splice(this.#row, 0, ...blanks);
    while (this.#rows.length > ROWS) {
      this.#addToScrollback(this.#rows.shift());
      this.#row--;
    }
    this.#moveTo(this.#row, this.#column);
  }

  #deleteLines(count) {
    this.#rows.splice(this.#row, count);
    this.#moveTo(this.#row, this.#column);
  }
}

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
