// Draws a screen's lines. It touches only those that have changed, and none that are selected.
//
// The lines are grouped in blocks, so that the browser lays out only the blocks that are in sight.

import { h } from "../dom.js";
import { cssOf, PLAIN } from "./style.js";

const BLOCK_WEIGHT = 16_000;

export class ScreenView {
  element = h("div", { class: "terminal" });
  // How many lines the screen had dropped when it was last drawn.
  dropped = 0;
  // For each line that is drawn: the line, the version of it that was drawn, and its element.
  #drawn = [];
  #lastBlockWeight = 0;

  // Returns whether anything has changed.
  // `selection` is a Range or null. What it holds back is drawn by a later call.
  draw(screen, selection) {
    const isSelected = ({ element }) => selection?.intersectsNode(element);
    const lines = screen.lines;
    const droppedSince = screen.dropped - this.dropped;
    const scrolledOff = this.#drawn.slice(0, droppedSince);
    const erased = this.#drawn.slice(droppedSince + lines.length);
    if (erased.some(isSelected)) return false;
    const gone = scrolledOff.concat(erased);
    for (const { element } of gone) removeLine(element);
    this.#drawn = this.#drawn.slice(droppedSince, droppedSince + lines.length);
    this.dropped = screen.dropped;

    let hasChanged = gone.length > 0;
    for (const [place, line] of lines.entries()) {
      const drawn = this.#drawn[place];
      if (!drawn) {
        this.#append(line);
        hasChanged = true;
      } else if ((drawn.line !== line || drawn.version !== line.version) && !isSelected(drawn)) {
        this.#drawn[place] = drawLine(line, drawn.element);
        hasChanged = true;
      }
    }
    return hasChanged;
  }

  #append(line) {
    if (!this.element.lastChild || this.#lastBlockWeight > BLOCK_WEIGHT) {
      this.element.append(document.createElement("div"));
      this.#lastBlockWeight = 0;
    }
    const drawn = drawLine(line, document.createElement("span"));
    const block = this.element.lastChild;
    block.append(drawn.element);
    // This is its height until it has been in sight. A poor guess makes a scroll miss its goal.
    block.style.containIntrinsicHeight = `auto ${block.childNodes.length}lh`;
    this.#lastBlockWeight += line.weight;
    this.#drawn.push(drawn);
  }
}

function drawLine(line, element) {
  const parts = line.runs.map(({ text, style }) =>
    style === PLAIN ? text : h("span", { style: cssOf(style) }, text),
  );
  if (!line.isWrapped) parts.push("\n");
  element.replaceChildren(...parts);
  return { line, version: line.version, element };
}

function removeLine(element) {
  const block = element.parentNode;
  element.remove();
  if (!block.firstChild) block.remove();
}
