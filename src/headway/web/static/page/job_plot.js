// What a job's plot shows: its menus, asking for its points, and saying what it leaves out.

import { byId, fill, h } from "./dom.js";
import { percent, plural, when } from "./format.js";
import { choose } from "./job_address.js";
import { clearDrawing, drawPlot, markPicked } from "./job_plot_drawing.js";
import { ask } from "./server.js";

const NO_PLOT = "none";
// A larger job is not gone through until someone asks for its plot.
const MOST_TASKS_UNASKED = 100_000;
const SCALES = [
  { id: "", title: "auto" },
  { id: "linear", title: "linear" },
  { id: "log", title: "log" },
];
const GROUPS = { result: "Results", values: "Values", task: "Of the task" };
const BUILT_IN_SETTINGS = ["task.index", "task.worker", "task.gpu"];

// The plot that is drawn, and its version, so that the server need not send it again.
let shown = null;

export function clearPlot() {
  shown = null;
  byId("plot").hidden = true;
  fill(byId("plot-choice"));
  clearDrawing();
}

// Returns whether the server has yet to go through the whole job.
export async function loadPlot(job, tableAnswer, choices, signal) {
  const { headings } = tableAnswer.table;
  const isUnasked = job.tasks > 1 && job.tasks <= MOST_TASKS_UNASKED;
  const defaultY = (isUnasked && tableAnswer.default_y) || NO_PLOT;
  const chosen = { ...choices, x: choices.x ?? tableAnswer.default_x, y: choices.y ?? defaultY };
  fill(byId("plot-choice"), menus(headings, chosen));
  // `fill` sets attributes only, and a menu's choice is none.
  for (const each of byId("plot-choice").querySelectorAll("select")) {
    each.value = each.dataset.value;
  }
  byId("plot").hidden = chosen.y === NO_PLOT;
  if (chosen.y === NO_PLOT) return false;

  const answer = await ask(`/page/jobs/${job.id}/plot`, {
    state: chosen.state,
    filter: chosen.filter,
    x: chosen.x,
    y: chosen.y,
    colour: chosen.colour,
    x_scale: chosen.xScale,
    y_scale: chosen.yScale,
    known_version: shown?.version,
    signal,
  });
  if (!answer.version) {
    shown = null;
    clearDrawing();
    const progress = `Going through ${plural(job.tasks, "task")}: ${percent(answer.progress)}`;
    fill(byId("plot-note"), answer.problem ?? progress);
    return !answer.problem;
  }
  if (answer.plot) {
    shown = { plot: answer.plot, version: answer.version };
    drawPlot(job.id, answer.plot);
  }
  markPicked(chosen.task);
  fill(byId("plot-note"), notesOn(shown.plot, answer.as_of).join(" "));
  return false;
}

function menus(headings, chosen) {
  const own = headings.filter(({ source }) => source !== "task");
  const measures = [...own, ...headings.filter(heading => heading.is_amount)];
  const settings = [...own, ...headings.filter(({ id }) => BUILT_IN_SETTINGS.includes(id))];
  const y = menu("Result to plot", "y", chosen.y, [{ id: NO_PLOT, title: "nothing" }, ...measures]);
  if (chosen.y === NO_PLOT) return h("span", {}, "Plot ", y);
  const xOptions = new Set([...settings, ...measures]);
  const x = menu("Setting to plot against", "x", chosen.x, [...xOptions]);
  const colours = [{ id: "", title: "nothing" }, ...settings];
  return [
    h("span", {}, "Plot ", y, " ", menu("Scale of the result", "yScale", chosen.yScale, SCALES)),
    h(
      "span",
      {},
      "against ",
      x,
      " ",
      menu("Scale of the setting", "xScale", chosen.xScale, SCALES),
    ),
    h("span", {}, "colour by ", menu("Colour by", "colour", chosen.colour ?? "", colours)),
  ];
}

// A menu for one choice of the address. An option with a `source` goes in that source's group.
function menu(label, name, value, options) {
  const option = ({ id, title }) => h("option", { value: id }, title);
  const ungrouped = options.filter(({ source }) => !source);
  if (!options.some(({ id }) => id === value)) ungrouped.push({ id: value, title: value });
  const groups = Object.entries(GROUPS).map(([source, title]) => {
    const members = options.filter(each => each.source === source);
    return members.length > 0 && h("optgroup", { label: title }, members.map(option));
  });
  const onchange = event => choose({ [name]: event.target.value });
  return h(
    "select",
    { "aria-label": label, "data-value": value, onchange },
    ungrouped.map(option),
    groups,
  );
}

function notesOn(plot, asOf) {
  const { x, y, points, series, drawn, not_finite: notFinite, colours } = plot;
  const omissions = omissionsOf(plot);
  const notes = [`${plural(drawn, "task")} drawn.`];
  if (omissions.length) notes.push(`Left out: ${omissions.join(", ")}.`);
  if (notFinite) {
    notes.push(`Crosses mark ${plural(notFinite, "task")} whose ${y.title} is NaN or infinite.`);
  }
  if (series.some(({ medians }) => medians.length)) {
    notes.push(`Bars mark the median finite ${y.title} of the tasks that succeeded.`);
  }
  if (points.some(point => point.state !== "succeeded" && point.y !== null)) {
    notes.push("Hollow points are tasks that have not succeeded.");
  }
  if (points.length < drawn) notes.push("Tasks that lie close together share a point.");
  if (x.scale === "steps" && x.ticks.some(({ label }) => Number.isFinite(Number(label)))) {
    notes.push("The settings are spaced evenly, not to scale.");
  }
  if (colours > series.length) {
    notes.push(`${colours.toLocaleString()} colours are too many to tell apart, so none is used.`);
  }
  if (asOf) notes.push(`As of ${when(asOf * 1000)}.`);
  return notes;
}

function omissionsOf({ x, y, left_out: counts }) {
  const offX = {
    linear: `whose ${x.title} is not a number`,
    log: `whose ${x.title} is not a number above 0`,
    steps: `whose ${x.title} is not among the first ${x.ticks.length}`,
  };
  const reasons = {
    unfinished: "not finished",
    no_result: `with no ${y.title}`,
    text_result: `whose ${y.title} is not a number`,
    no_setting: `with no ${x.title}`,
    off_x: offX[x.scale],
    off_y: `whose ${y.title} is not above 0`,
  };
  return Object.entries(reasons)
    .filter(([reason]) => counts[reason])
    .map(([reason, words]) => `${counts[reason].toLocaleString()} ${words}`);
}
