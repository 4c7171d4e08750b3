// Which view is shown.
//
// A view has a section of the page with its name. `load(signal, route)` fills that, again and again.
// `enter(route)` comes before that whenever the address changes, and `leave()` before the next change.

import { calendar, calendarView } from "./calendar.js";
import { byId } from "./dom.js";
import { jobView } from "./job.js";
import { jobListView } from "./job_list.js";
import { machinesView } from "./machines.js";
import { keepFresh, refresh } from "./refresh.js";
import { token } from "./server.js";

const VIEWS = { calendar: calendarView, jobs: jobListView, job: jobView, machines: machinesView };
let shown;

// An address is such as `#/jobs?user=ann` or `#/jobs/7`.
function currentRoute() {
  const [path, search] = location.hash.split("?");
  const [, name, id] = path.match(/^#\/(jobs|machines)(?:\/(\d+))?$/) ?? [, "calendar"];
  return { name, id, view: id ? "job" : name, query: new URLSearchParams(search) };
}

function navigate(event) {
  const route = currentRoute();
  const { name, id, view } = route;
  for (const each of Object.keys(VIEWS)) byId(each).hidden = each !== view;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  document.title = `${id ? `Job ${id}` : name[0].toUpperCase() + name.slice(1)} · Headway`;
  shown?.leave?.();
  shown = VIEWS[view];
  shown.enter?.(route);
  if (event) document.querySelector("main").focus();
  keepFresh(signal => shown.load(signal, currentRoute()));
}

function setTheme(theme) {
  byId("theme").value = document.documentElement.dataset.theme = localStorage.theme = theme;
  calendar.text = null;
  calendar.draw();
}

// The token leaves the address bar. A reload is then refused, and that page brings it back.
sessionStorage.token = token;
history.replaceState(null, "", location.pathname + location.hash);
byId("theme").onchange = event => setTheme(event.target.value);
setTheme(localStorage.theme ?? "auto");
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
navigate();
