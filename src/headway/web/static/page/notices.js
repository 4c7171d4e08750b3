// Telling the user what came of a request.

import { byId } from "./dom.js";
import { warningsOf } from "./format.js";
import { refresh } from "./refresh.js";
import { Refusal, request } from "./server.js";

// Ask for a change, and say what came of it.
export async function change(path, done, options = {}) {
  try {
    const answer = await (await request("POST", path, options)).json();
    notify([done, ...warningsOf(answer)].join(" "));
  } catch (error) {
    notify(explain(error));
  }
  refresh();
}

export function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(notify.timer);
  notify.timer = setTimeout(() => (byId("notice").textContent = ""), 4000 + 40 * text.length);
}

export function explain(error) {
  if (!(error instanceof Refusal))
    return "The server does not answer. If it has restarted, run `headway ui` again.";
  return error.status === 401
    ? "This page's token is no longer valid. Run `headway ui` again."
    : error.message;
}
