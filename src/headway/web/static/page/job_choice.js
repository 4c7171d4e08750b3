// The state and the filter that choose which of a job's tasks the table and the plot cover.

import { byId } from "./dom.js";
import { amend, choose } from "./job_address.js";

const TYPING_PAUSE_MS = 300;
const stateMenu = byId("task-state");
const filterField = byId("task-filter");

let typingTimer;
// All that is typed in one go is one step for Back.
let isTyping = false;

// Show what an address that was just entered says.
export function showChoice({ state, filter }) {
  stopTyping();
  stateMenu.value = state;
  filterField.value = filter;
}

export function stopTyping() {
  clearTimeout(typingTimer);
  isTyping = false;
}

function applyFilter() {
  clearTimeout(typingTimer);
  const changes = { filter: filterField.value.trim(), page: null };
  if (isTyping) amend(changes);
  else choose(changes);
  isTyping = document.activeElement === filterField;
}

stateMenu.onchange = () => choose({ state: stateMenu.value, page: null });
filterField.oninput = () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(applyFilter, TYPING_PAUSE_MS);
};
filterField.onkeydown = event => {
  if (event.key === "Enter") applyFilter();
};
filterField.onblur = () => {
  isTyping = false;
};
