// Signing in, and which view is shown.
//
// A view has a section of the page with its name. `load(signal, route)` fills that, again and
// again. Whenever the address changes, the last view's `leave()` and the next one's `enter(route)`
// come first, if they have those.

import { calendarView } from "./calendar.js";
import { byId } from "./dom.js";
import { jobView } from "./job.js";
import { jobListView } from "./job_list.js";
import { machinesView } from "./machines.js";
import { keepFresh, refresh } from "./refresh.js";
import { signedOut, signIn } from "./session.js";
import { clearPage, hideSignIn, showSignIn } from "./sign_in.js";
import { markStaleness, noteShown } from "./staleness.js";

const VIEWS = { calendar: calendarView, jobs: jobListView, job: jobView, machines: machinesView };
const TITLES = { calendar: "Calendar", jobs: "Jobs", machines: "Machines" };
const PATH = /^#\/(?<name>jobs|machines)(?:\/(?<id>\d{1,15}))?$/;
// Another tab that has a token usually answers within this time.
const OTHER_TAB_MS = 500;
const STALENESS_CHECK_MS = 1000;

let shown;

// An address is such as `#/jobs?user=ann` or `#/jobs/7`. `name` is its link in the header.
function currentRoute() {
  const [path, ...search] = location.hash.split("?");
  const { name = "calendar", id } = path.match(PATH)?.groups ?? {};
  return { name, id, view: id ? "job" : name, query: new URLSearchParams(search.join("?")) };
}

function showView() {
  const route = currentRoute();
  for (const view of Object.keys(VIEWS)) byId(view).hidden = view !== route.view;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#/${route.name}` ? "page" : null;
  }
  const title = route.id ? `Job ${route.id}` : TITLES[route.name];
  document.title = `${title} · Headway`;
  shown?.leave?.();
  shown = VIEWS[route.view];
  shown.enter?.(route);
  noteShown(route);
  keepFresh(signal => shown.load(signal, currentRoute()));
}

function onHashChange() {
  document.querySelector("main").focus();
  showView();
}

function onVisibilityChange() {
  markStaleness();
  refresh();
}

function setTheme(theme) {
  byId("theme").value = theme;
  document.documentElement.dataset.theme = theme;
  localStorage.theme = theme;
}

async function start() {
  byId("theme").onchange = event => setTheme(event.target.value);
  setTheme(localStorage.theme ?? "auto");

  const formTimer = setTimeout(showSignIn, OTHER_TAB_MS);
  await signIn();
  clearTimeout(formTimer);
  hideSignIn();

  const stalenessTimer = setInterval(markStaleness, STALENESS_CHECK_MS);
  addEventListener("hashchange", onHashChange, { signal: signedOut });
  document.addEventListener("visibilitychange", onVisibilityChange, { signal: signedOut });
  signedOut.addEventListener("abort", () => {
    clearInterval(stalenessTimer);
    shown.leave?.();
    clearPage();
  });
  showView();
}

start();
