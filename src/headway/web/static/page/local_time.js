// The browser's time zone: its offsets, its days, and the times that are round on its clocks.
// Times are seconds since the epoch, so an hour that the clocks repeat is two different hours.

import { when } from "./format.js";

export const MINUTE = 60;
export const HOUR = 3600;
export const DAY = 86400;

// How many seconds the clocks are ahead of UTC.
export function offsetAt(time) {
  return -new Date(time * 1000).getTimezoneOffset() * MINUTE;
}

// Such as `UTC+5:30`.
export function offsetName(time) {
  const offset = offsetAt(time);
  if (offset === 0) return "UTC";
  const sign = offset < 0 ? "−" : "+";
  const hours = Math.floor(Math.abs(offset) / HOUR);
  const minutes = (Math.abs(offset) % HOUR) / MINUTE;
  return minutes ? `UTC${sign}${hours}:${minutes}` : `UTC${sign}${hours}`;
}

// Such as `Europe/London`.
export function zoneName() {
  return Intl.DateTimeFormat().resolvedOptions().timeZone.replaceAll("_", " ");
}

// Whether the clocks show the same at another time, because they go back.
export function isRepeated(time) {
  const before = offsetAt(time - DAY);
  const after = offsetAt(time + DAY);
  if (before <= after) return false;
  const clock = time + offsetAt(time);
  return offsetAt(clock - before) === before && offsetAt(clock - after) === after;
}

// A time as text, with its offset if it could be taken for another.
export function describeTime(time) {
  const text = when(time * 1000);
  return isRepeated(time) ? `${text} (${offsetName(time)})` : text;
}

// The times in a period of a few days at which the clocks show a multiple of `step`, in order.
export function roundTimes(from, until, step) {
  const times = [];
  for (const offset of new Set([offsetAt(from), offsetAt(until)])) {
    const first = Math.ceil((from + offset) / step) * step - offset;
    for (let time = first; time <= until; time += step) {
      if (offsetAt(time) === offset) times.push(time);
    }
  }
  return times.sort((a, b) => a - b);
}

// The nearest round time.
export function snap(time, step) {
  const near = roundTimes(time - 2 * step, time + 2 * step, step);
  return near.sort((a, b) => Math.abs(a - time) - Math.abs(b - time))[0];
}

// The first round time that is later.
export function snapAfter(time, step) {
  return roundTimes(time + 1, time + 3 * step, step)[0];
}

// The days that a period touches, as { start, end }, in runs of `count` from a Monday.
export function* daysIn(from, until, count) {
  const date = new Date(from * 1000);
  const year = date.getFullYear();
  const month = date.getMonth();
  const sinceEpoch = Date.UTC(year, month, date.getDate()) / 1000 / DAY;
  const sinceMonday = sinceEpoch + 3; // The epoch was on a Thursday.
  const startOf = day => new Date(year, month, day).getTime() / 1000;
  for (let day = date.getDate() - (sinceMonday % count); startOf(day) < until; day += count) {
    yield { start: startOf(day), end: startOf(day + count) };
  }
}
