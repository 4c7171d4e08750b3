// Amounts and times as text.

export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return `${+(bytes / 1024 ** power).toFixed(1)}${"BKMGTP"[power]}`;
}

export const CLOCK = new Intl.DateTimeFormat(undefined, {
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});
export const DAY = new Intl.DateTimeFormat(undefined, {
  weekday: "short",
  day: "numeric",
  month: "short",
});

// It takes what `new Date` does. Today's date goes without saying.
export function when(time) {
  if (!time) return "";
  const date = new Date(time);
  const [day, year] = [
    date.toDateString() !== new Date().toDateString(),
    Math.abs(date - Date.now()) > 300 * 864e5,
  ];
  return [day && DAY.format(date), year && date.getFullYear(), CLOCK.format(date)]
    .filter(Boolean)
    .join(" ");
}

// A sentence of the server's comes in parts, each of them text or a time.
const written = (parts, write) =>
  parts.map(part => (typeof part === "string" ? part : write(part.at))).join("");
export const localised = parts => written(parts, when);

export function warningsOf({ warnings, timed_warnings = [] }) {
  const local = new Map(
    timed_warnings.map(parts => [written(parts, utc => utc), localised(parts)]),
  );
  return warnings.map(text => local.get(text) ?? text);
}
