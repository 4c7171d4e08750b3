// Telling the user what came of a request.

import { byId } from "./dom.js";
import { warningsOf } from "./format.js";
import { refresh } from "./refresh.js";
import { explain, NoAnswer, post } from "./server.js";

const LEAST_SHOWN_MS = 4000;
const READING_MS_PER_CHARACTER = 40;
let timer;

// Ask for a change, and say what came of it. `done` is the sentence for success.
export async function change(path, done, options) {
  try {
    const answer = await post(path, options);
    notify([done, ...warningsOf(answer)].join(" "));
  } catch (error) {
    if (error instanceof NoAnswer) notify(`${error.message} The change may not have been made.`);
    else notify(explain(error));
  }
  refresh();
}

// Show a sentence for as long as it takes to read.
export function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(timer);
  const shownMs = LEAST_SHOWN_MS + READING_MS_PER_CHARACTER * text.length;
  timer = setTimeout(() => byId("notice").replaceChildren(), shownMs);
}
