// A booking's times and holdings as text.

import { joinParts, plural, size } from "./format.js";
import { describeTime } from "./local_time.js";

// The seconds since 1970 of a time as the server writes it.
export function secondsOf(isoTime) {
  return Date.parse(isoTime) / 1000;
}

export function timeText(isoTime) {
  return describeTime(secondsOf(isoTime));
}

export function sentenceText(parts) {
  return joinParts(parts, timeText);
}

// Write a length such as "1d 2h 30m".
export function lengthText(seconds) {
  const minutes = Math.round(seconds / 60);
  const amounts = {
    d: Math.floor(minutes / (24 * 60)),
    h: Math.floor(minutes / 60) % 24,
    m: minutes % 60,
  };
  const parts = Object.entries(amounts).filter(([, amount]) => amount > 0);
  return parts.map(([unit, amount]) => `${amount}${unit}`).join(" ") || "Under a minute";
}

export function gpusText(ids) {
  return `${ids.length > 1 ? "GPUs" : "GPU"} ${ids.join(", ")}`;
}

export function holdingsText(booking) {
  return booking.workers.map(seatText).join("; ");
}

// Such as "from 14:00 to 17:00, with 8 CPUs, 32G, GPUs 2, 3 on gpu1".
export function termsText(booking) {
  const times = `from ${timeText(booking.start)} to ${timeText(booking.end)}`;
  return `${times}, with ${holdingsText(booking)}`;
}

function seatText({ name, cpus, memory, gpus, gpu_share: share, resources }) {
  const amounts = [plural(cpus, "CPU")];
  if (memory) amounts.push(size(memory));
  for (const [resource, amount] of Object.entries(resources)) {
    amounts.push(`${amount} of ${resource}`);
  }
  if (gpus.length) amounts.push(share < 1 ? `${share} of ${gpusText(gpus)}` : gpusText(gpus));
  return `${amounts.join(", ")} on ${name}`;
}
