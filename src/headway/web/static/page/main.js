// Which view is shown, and keeping it fresh while it can be seen.

const LEAST_PAUSE_MS = 1500;
const VIEWS = { calendar: loadCalendar, jobs: loadJobs, job: loadJob, machines: loadMachines };
let loading = new AbortController();
let timer;

function route() {
  const [, name, id] = location.hash.match(/^#\/(jobs|machines)(?:\/(\d+))?$/) ?? [, "calendar"];
  return { name, id, view: id ? "job" : name };
}

// The longer the server takes, the less often it is asked.
async function refresh() {
  loading.abort();
  clearTimeout(timer);
  if (document.hidden) return;
  const [{ signal }, { view, id }, began] = [(loading = new AbortController()), route(), performance.now()];
  let trouble = "";
  try {
    me = await ask("/page/caller", { signal });
    me.users.forEach(colourOf);
    byId("me").textContent = `${me.user} on ${me.host}`;
    trouble = me.problem;
    await VIEWS[view](signal, id);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Refusal || error.message.match(/fetch|network|load failed/i))) reportError(error);
    trouble = explain(error);
  }
  fill(byId("trouble"), trouble && h("p", { class: "trouble" }, trouble));
  if (!signal.aborted) timer = setTimeout(refresh, Math.max(LEAST_PAUSE_MS, 5 * (performance.now() - began)));
}

function navigate(event) {
  const { name, id, view } = route();
  for (const each of Object.keys(VIEWS)) byId(each).hidden = each !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  document.title = `${id ? `Job ${id}` : name[0].toUpperCase() + name.slice(1)} · Headway`;
  openJob();
  if (event) document.querySelector("main").focus();
  refresh();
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
