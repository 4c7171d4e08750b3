// Marking what is shown as stale, with its age.
//
// Age counts from when the data was asked for, since a slow answer may be that old when it comes.
// It is by the wall clock, which goes on while the computer sleeps.

import { byId, fill } from "./dom.js";
import { age, when } from "./format.js";

const STALE_AFTER_MS = 10_000;
const SLOW_AFTER_MS = 2000;

// For each view, the `id` of what it last showed, and when that was `asked` for.
const loaded = new Map();
let shown;
let failed = false;

// Note that another view, or another job, is now shown.
export function noteShown({ view, id }) {
  if (loaded.get(view)?.id !== id) loaded.delete(view);
  shown = { view, id, since: Date.now() };
  failed = false;
  markStaleness();
}

export function noteLoaded(asked) {
  loaded.set(shown.view, { id: shown.id, asked });
  failed = false;
  markStaleness();
}

export function noteFailed() {
  failed = true;
  markStaleness();
}

export function markStaleness() {
  const text = staleness();
  document.body.classList.toggle("stale", Boolean(text));
  fill(byId("stale"), text);
}

function staleness() {
  const asked = loaded.get(shown.view)?.asked;
  if (asked === undefined) {
    const slow = !failed && Date.now() - shown.since > SLOW_AFTER_MS;
    return slow ? "Waiting for the server…" : "";
  }
  const elapsed = Math.max(Date.now() - asked, 0);
  if (!failed && elapsed < STALE_AFTER_MS) return "";
  return `Stale: this is from ${age(elapsed / 1000)} ago, at ${when(asked)}.`;
}
