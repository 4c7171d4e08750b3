// Splits a program's output into text, control characters and escape sequences.
//
// Every sequence has a greatest length, so a stray escape in binary output hides little.

const TEXT = /[^\x00-\x1f\x7f-\x9f]+/y;

// Such as ESC [ 1 ; 31 m. The groups are its parameters, its modifiers and its command.
const CONTROL_SEQUENCE = /\x1b\[([0-?]{0,128})([ -/]{0,4})([@-~])/y;
// Such as a window's title, or the address of a link.
const CONTROL_STRING = /\x1b[\]PX^_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)/y;
// Such as ESC 7, or ESC ( B.
const SHORT_SEQUENCE = /\x1b([ -/]{0,4}[0-~])/y;
// The start of any of those three, at the very end of the text.
const UNFINISHED =
  /\x1b(?:\[[0-?]{0,128}[ -/]{0,4}|[\]PX^_][^\x07\x1b\n]{0,4096}\x1b?|[ -/]{0,4})$/y;

export class Parser {
  #screen;
  #decoder = new TextDecoder();
  #unfinished = "";

  constructor(screen) {
    this.#screen = screen;
  }

  // The bytes may end in the middle of a character or of a sequence.
  write(bytes) {
    const text = this.#unfinished + this.#decoder.decode(bytes, { stream: true });
    this.#unfinished = "";
    let position = 0;
    while (position < text.length) {
      if (text[position] === "\x1b") {
        position += this.#readEscape(text, position);
      } else {
        position += this.#readText(text, position);
      }
    }
  }

  // This and the next return how many characters they have read.
  #readText(text, position) {
    const printable = matchAt(TEXT, text, position);
    if (printable) {
      this.#screen.onText(printable[0]);
      return printable[0].length;
    }
    this.#screen.onControlCharacter(text[position]);
    return 1;
  }

  #readEscape(text, position) {
    const sequence = matchAt(CONTROL_SEQUENCE, text, position);
    if (sequence) {
      const [whole, parameters, modifiers, command] = sequence;
      const isPrivate = /^[<=>?]/.test(parameters);
      if (!isPrivate && !modifiers) this.#screen.onControlSequence(command, parameters);
      return whole.length;
    }
    if (matchAt(UNFINISHED, text, position)) {
      this.#unfinished = text.slice(position);
      return this.#unfinished.length;
    }
    const string = matchAt(CONTROL_STRING, text, position);
    if (string) return string[0].length;
    const short = matchAt(SHORT_SEQUENCE, text, position);
    if (!short) return 1;
    this.#screen.onShortSequence(short[1]);
    return short[0].length;
  }
}

function matchAt(pattern, text, position) {
  pattern.lastIndex = position;
  return pattern.exec(text);
}
