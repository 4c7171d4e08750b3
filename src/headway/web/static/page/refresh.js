// Keeping the view that is shown fresh, while it can be seen.

import { assignColours } from "../colours.js";
import { byId, fill, h } from "./dom.js";
import { ask, explain, me } from "./server.js";

const LEAST_PAUSE_MS = 1500;
let loading = new AbortController();
let timer;
let load;

export function keepFresh(loadView) {
  load = loadView;
  refresh();
}

// The longer the server takes, the less often it is asked.
export async function refresh() {
  loading.abort();
  clearTimeout(timer);
  if (document.hidden) return;
  loading = new AbortController();
  const { signal } = loading;
  const began = performance.now();
  let trouble = "";
  try {
    Object.assign(me, await ask("/page/caller", { signal }));
    assignColours(me.users);
    byId("me").textContent = `${me.user} on ${me.host}`;
    trouble = me.problem;
    await load(signal);
  } catch (error) {
    if (signal.aborted) return;
    trouble = explain(error);
  }
  fill(byId("trouble"), trouble && h("p", { class: "trouble" }, trouble));
  if (!signal.aborted)
    timer = setTimeout(refresh, Math.max(LEAST_PAUSE_MS, 5 * (performance.now() - began)));
}
