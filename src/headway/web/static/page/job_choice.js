// The state and the filter that choose which of a job's tasks the table and the plot cover.

import { byId } from "./dom.js";
import { amend, choose } from "./job_address.js";
import { watchTyping } from "./typing.js";

const stateMenu = byId("task-state");
const filterField = byId("task-filter");

// The filter of the address. The field is ahead of it while somebody types.
let applied = "";

export const stopTyping = watchTyping(filterField, applyFilter);

// Show what an address that was just entered says.
export function showChoice({ state, filter }) {
  stopTyping();
  stateMenu.value = state;
  filterField.value = filter;
  applied = filter;
}

function applyFilter(isSameStep) {
  const filter = filterField.value.trim();
  if (filter === applied) return false;
  applied = filter;
  if (isSameStep) amend({ filter, page: null });
  else choose({ filter, page: null });
  return true;
}

stateMenu.onchange = () => choose({ state: stateMenu.value, page: null });
