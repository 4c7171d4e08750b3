// The calendar's axis: a line of days, and below it a line of clock times.

import { CLOCK, DAY as DAY_FORMAT } from "./format.js";
import {
  DAY,
  daysIn,
  HOUR,
  isRepeated,
  MINUTE,
  offsetAt,
  offsetName,
  roundTimes,
} from "./local_time.js";

export const AXIS_PIXELS = 38;
const LINE_PIXELS = AXIS_PIXELS / 2;
const CLOCK_LABEL_PIXELS = 50;
const CLOCK_AND_OFFSET_PIXELS = 110;
const DAY_LABEL_PIXELS = 80;
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map(each => each * MINUTE);
const DAY_COUNTS = [1, 2, 7, 14, 28];

// What the axis has for the time in view: days as { start, end }, and the times of the ticks.
export function axisOf(view) {
  const secondsPerPixel = view.span / view.width;
  const count = DAY_COUNTS.find(each => each * DAY >= DAY_LABEL_PIXELS * secondsPerPixel) ?? 56;
  const days = [...daysIn(view.start, view.end, count)];
  // A time in a repeated hour is followed by its offset, and so needs more room.
  const mayRepeat = offsetAt(view.start - HOUR) > offsetAt(view.end + HOUR);
  const labelPixels = mayRepeat ? CLOCK_AND_OFFSET_PIXELS : CLOCK_LABEL_PIXELS;
  const step = CLOCK_STEPS.find(each => each >= labelPixels * secondsPerPixel);
  return { days, ticks: step ? roundTimes(view.start, view.end, step) : [] };
}

export function paintAxis(pen, view, axis, colours) {
  pen.clearRect(0, 0, view.width, AXIS_PIXELS);
  pen.fillStyle = colours.quiet;
  for (const time of axis.ticks) {
    const x = Math.round(view.x(time));
    pen.fillRect(x, LINE_PIXELS + 4, 1, LINE_PIXELS - 4);
    pen.fillText(clockLabel(time), x + 4, AXIS_PIXELS - 5);
  }
  pen.fillStyle = colours.text;
  for (const day of axis.days) paintDay(pen, view, day);
  pen.fillStyle = colours.line;
  pen.fillRect(0, AXIS_PIXELS - 1, view.width, 1);
}

function clockLabel(time) {
  const clock = CLOCK.format(time * 1000);
  return isRepeated(time) ? `${clock} ${offsetName(time)}` : clock;
}

// The name of a day that began out of view stays at the left, for as long as it has room.
function paintDay(pen, view, day) {
  const began = Math.round(view.x(day.start));
  const left = Math.max(began, 0) + 4;
  const room = view.x(day.end) - left - 4;
  const name = dayName(Math.max(day.start, view.start));
  const labels = [name + clockChange(day), name];
  const label = labels.find(each => pen.measureText(each).width <= room);
  pen.fillRect(began, 3, 1, AXIS_PIXELS - 3);
  if (label) pen.fillText(label, left, 14);
  else if (began >= 0) pen.fillText(name, left, 14, room);
}

function dayName(time) {
  const date = new Date(time * 1000);
  const name = DAY_FORMAT.format(date);
  const isFar = Math.abs(date - Date.now()) > 300 * DAY * 1000;
  return isFar ? `${name} ${date.getFullYear()}` : name;
}

function clockChange(day) {
  const change = offsetAt(day.end - 1) - offsetAt(day.start - 1);
  if (change === 0) return "";
  return change > 0 ? ", clocks go forward" : ", clocks go back";
}
