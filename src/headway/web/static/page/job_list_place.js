// The reader's place in the list of jobs, kept in the browser's history for Back and for a reload.
//
// A place is a job and its height in the window, so it holds when new jobs have come in above it.

import { byId } from "./dom.js";

const SCROLLING_PAUSE_MS = 150;

const list = byId("job-list");
let scrollingTimer;
// The address whose jobs are in view. Scrolling at any other says nothing about a place.
let shownAddress = null;

// Call it once the list has been filled for an address that was navigated to.
export function restorePlace() {
  const place = history.state?.jobListPlace;
  const row = rows().find(each => each.dataset.key === place?.job);
  if (!row || !place.scrolled) scrollTo(0, place?.scrolled ?? 0);
  else scrollBy(0, row.getBoundingClientRect().top - place.top);
  if (row && place.wasOpened) row.querySelector("a").focus({ preventScroll: true });
}

export function startKeepingPlace() {
  shownAddress = location.hash;
}

export function stopKeepingPlace() {
  shownAddress = null;
}

function rows() {
  return [...list.querySelectorAll("tbody tr")];
}

function keepPlace(openedRow) {
  clearTimeout(scrollingTimer);
  if (location.hash !== shownAddress) return;
  const row = openedRow ?? rows().find(each => each.getBoundingClientRect().bottom > 0);
  const jobListPlace = {
    job: row?.dataset.key,
    top: row?.getBoundingClientRect().top,
    scrolled: scrollY,
    wasOpened: Boolean(openedRow),
  };
  history.replaceState({ jobListPlace }, "");
}

// Browsers limit how often the history may be changed.
addEventListener("scroll", () => {
  clearTimeout(scrollingTimer);
  scrollingTimer = setTimeout(keepPlace, SCROLLING_PAUSE_MS);
});
addEventListener("click", ({ target }) => {
  if (target.closest("a")) keepPlace(target.closest("#job-list tr"));
});
