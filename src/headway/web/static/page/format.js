// Amounts and times as text.

const SIZE_UNITS = "BKMGTP";
const TIME_UNITS = [
  { name: "day", length: 86400 },
  { name: "hour", length: 3600 },
  { name: "minute", length: 60 },
  { name: "second", length: 1 },
];
const YEAR_IS_OBVIOUS_MS = 300 * 86400 * 1000;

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

export function plural(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

export function percent(share) {
  return `${Math.round(share * 100)}%`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  const amount = Number((bytes / 1024 ** power).toFixed(1));
  return `${amount}${SIZE_UNITS[power]}`;
}

// A length of time, rounded down to its largest unit of which it has at least two.
export function age(seconds) {
  const { name, length } = TIME_UNITS.find(unit => seconds >= 2 * unit.length) ?? TIME_UNITS.at(-1);
  return plural(Math.floor(seconds / length), name);
}

// Write a time, given as anything that `new Date` takes. Today's date is left out.
export function when(time) {
  if (!time) return "";
  const date = new Date(time);
  const words = [];
  if (date.toDateString() !== new Date().toDateString()) words.push(DAY.format(date));
  if (Math.abs(date - Date.now()) > YEAR_IS_OBVIOUS_MS) words.push(date.getFullYear());
  words.push(CLOCK.format(date));
  return words.join(" ");
}

// Write a sentence of the server's, whose parts are text and times, in the browser's time zone.
export function localised(parts) {
  return joinParts(parts, when);
}

// The warnings in an answer. The server repeats in parts those that name a time.
export function warningsOf({ warnings = [], timed_warnings = [] }) {
  const local = new Map();
  for (const parts of timed_warnings) {
    const inUtc = joinParts(parts, time => time);
    local.set(inUtc, localised(parts));
  }
  return warnings.map(text => local.get(text) ?? text);
}

export function joinParts(parts, writeTime) {
  return parts.map(part => (typeof part === "string" ? part : writeTime(part.at))).join("");
}
