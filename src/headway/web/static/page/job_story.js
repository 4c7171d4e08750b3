// What has happened to a job, oldest first.

import { byId, fill, h } from "./dom.js";
import { when } from "./format.js";
import { button } from "./widgets.js";

const LINES_SHOWN = 20;

let showsAll = false;

export function foldStory() {
  showsAll = false;
}

export function drawStory(story) {
  const toggle = () => {
    showsAll = !showsAll;
    drawStory(story);
  };
  const label = showsAll ? `Show the last ${LINES_SHOWN} lines` : `Show all ${story.length} lines`;
  const choice = button(label, toggle, { class: "plain", "data-key": "toggle" });
  fill(byId("story-choice"), story.length > LINES_SHOWN && choice);
  const lines = showsAll ? story : story.slice(-LINES_SHOWN);
  fill(
    byId("story"),
    lines.map(({ at, text }) => h("li", {}, h("span", { class: "quiet" }, when(at)), " ", text)),
  );
}
