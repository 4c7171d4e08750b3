// Keeping the view that is shown fresh, while it can be seen.

import { assignColours } from "../colours.js";
import { byId, fill, h } from "./dom.js";
import { ask, explain, me } from "./server.js";
import { signedOut } from "./session.js";
import { noteFailed, noteLoaded } from "./staleness.js";

// The longer the server takes, the less often it is asked, within these bounds.
const PAUSE_PER_LOAD = 5;
const LEAST_PAUSE_MS = 1500;
const MOST_PAUSE_MS = 5000;
// A request on a connection that has died may never end, so it is given up and made again.
const GIVE_UP_MS = 30_000;

let loading = new AbortController();
let timer;
let loadView;

// Call `load(signal)` now, and again and again.
export function keepFresh(load) {
  loadView = load;
  refresh();
}

// Load the view at once, in place of any load that is under way.
export async function refresh() {
  loading.abort();
  clearTimeout(timer);
  if (document.hidden || signedOut.aborted || !loadView) return;
  loading = new AbortController();
  const signal = AbortSignal.any([loading.signal, signedOut]);
  const began = Date.now();
  timer = setTimeout(giveUp, GIVE_UP_MS);
  try {
    await loadContext(signal);
    await loadView(signal);
    if (signal.aborted) return;
    noteLoaded(began);
    showTrouble(me.problem);
  } catch (error) {
    if (signal.aborted) return;
    noteFailed();
    showTrouble(explain(error));
  }
  const pause = PAUSE_PER_LOAD * (Date.now() - began);
  clearTimeout(timer);
  timer = setTimeout(refresh, Math.min(Math.max(pause, LEAST_PAUSE_MS), MOST_PAUSE_MS));
}

async function loadContext(signal) {
  Object.assign(me, await ask("/page/caller", { signal }));
  assignColours(me.colours);
  fill(byId("me"), `${me.user} on ${me.host}`);
}

function giveUp() {
  noteFailed();
  showTrouble("The server does not answer.");
  refresh();
}

function showTrouble(text) {
  fill(byId("trouble"), text && h("p", { class: "trouble" }, text));
}
