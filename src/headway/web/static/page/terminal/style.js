// The colours and emphasis that the sequence ESC [ ... m sets, and how they are drawn.

export const PLAIN = Object.freeze({});

const EMPHASIS = {
  1: { bold: true },
  2: { dim: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  9: { struck: true },
  22: { bold: false, dim: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  29: { struck: false },
};
// The codes that are followed by a colour's number, or by its red, green and blue.
const COLOUR_FIELDS = { 38: "foreground", 48: "background", 58: "underlineColour" };
const CUBE_LEVELS = [0, 95, 135, 175, 215, 255];

// The style that results from a sequence's parameters, such as "1;38;5;208".
export function restyled(style, parameters) {
  const codes = parameters.split(";").flatMap(codesOf);
  let result = style;
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) {
      result = PLAIN;
    } else if (code in COLOUR_FIELDS) {
      result = { ...result, [COLOUR_FIELDS[code]]: takeColour(codes) };
    } else {
      result = { ...result, ...changeFor(code) };
    }
  }
  return Object.values(result).some(Boolean) ? result : PLAIN;
}

// A parameter may have parts, as in "38:2::255:0:0" for red and "4:3" for a curly underline.
function codesOf(parameter) {
  const parts = parameter.split(":").map(Number);
  const [code, kind] = parts;
  if (code === 4 && kind === 0) return [24];
  if (!(code in COLOUR_FIELDS)) return [code];
  return kind === 2 ? [code, kind, ...parts.slice(-3)] : parts;
}

function changeFor(code) {
  if (code >= 30 && code <= 37) return { foreground: paletteColour(code - 30) };
  if (code >= 40 && code <= 47) return { background: paletteColour(code - 40) };
  if (code >= 90 && code <= 97) return { foreground: paletteColour(code - 90 + 8) };
  if (code >= 100 && code <= 107) return { background: paletteColour(code - 100 + 8) };
  if (code === 39) return { foreground: null };
  if (code === 49) return { background: null };
  return EMPHASIS[code];
}

function takeColour(codes) {
  const kind = codes.shift();
  if (kind === 5) return paletteColour(codes.shift());
  if (kind === 2) return rgb(...codes.splice(0, 3));
  return null;
}

// The palette of xterm: 16 colours of the theme, a cube of 6 by 6 by 6, and 24 greys.
function paletteColour(number) {
  if (number < 16) return `var(--ansi-${number})`;
  if (number < 232) {
    const level = divisor => CUBE_LEVELS[Math.floor((number - 16) / divisor) % 6];
    return rgb(level(36), level(6), level(1));
  }
  if (number < 256) {
    const grey = 8 + 10 * (number - 232);
    return rgb(grey, grey, grey);
  }
  return null;
}

const rgb = (red = 0, green = 0, blue = 0) => `rgb(${red} ${green} ${blue})`;

export function cssOf(style) {
  const css = {};
  if (style.inverse) {
    css.color = style.background ?? "var(--terminal-background)";
    css.background = style.foreground ?? "var(--terminal-text)";
  } else {
    if (style.foreground) css.color = style.foreground;
    if (style.background) css.background = style.background;
    // Black is a grey, so that it shows on the terminal. On a colour, it must be black.
    if (style.background && style.foreground === paletteColour(0)) css.color = "black";
  }
  if (style.bold) css.fontWeight = "bold";
  if (style.dim) css.opacity = "0.7";
  if (style.italic) css.fontStyle = "italic";
  const lines = [style.underline && "underline", style.struck && "line-through"].filter(Boolean);
  if (lines.length) css.textDecoration = lines.join(" ");
  return css;
}
