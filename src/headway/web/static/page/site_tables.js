// The tables of sites and of their pilots.

import { h } from "./dom.js";
import { when } from "./format.js";
import { badge, table } from "./widgets.js";

const SITE_COLUMNS = [
  { title: "Site", cell: site => [site.name, " ", h("span", { class: "quiet" }, site.kind)] },
  { title: "State", cell: site => badge(site.state) },
  { title: "Pilots", cell: pilotsInUse, kind: "tight" },
  { title: "Credentials", cell: credentials, kind: "wide" },
  { title: "Problems", cell: problems, kind: "prose" },
];

const PILOT_COLUMNS = [
  { title: "Pilot", cell: pilot => `${pilot.site}-${pilot.id}`, kind: "tight" },
  { title: "State", cell: pilot => badge(pilot.state) },
  { title: "Credential", cell: pilot => withUser(pilot.credential, pilot.user), kind: "wide" },
  { title: "Batch id", cell: pilot => pilot.batch_id, kind: "wide" },
  { title: "Submitted", cell: pilot => when(pilot.submitted), kind: "wide tight" },
  { title: "Reason", cell: pilot => pilot.reason, kind: "prose" },
];

export function siteTable(sites) {
  const none = "There are no sites. The administrator can add Slurm, HTCondor or SSH hosts.";
  return table(SITE_COLUMNS, sites, none, site => site.name);
}

export function pilotTable(pilots) {
  return table(PILOT_COLUMNS, pilots, "There are no pilots.", pilot => pilot.id);
}

function pilotsInUse(site) {
  const used = Object.values(site.pilots).reduce((sum, count) => sum + count, 0);
  return `${used} of ${site.max_pilots} used`;
}

function withUser(credential, user) {
  return credential && user ? `${credential} (${user})` : credential;
}

function credentials(site) {
  return site.credentials.map(({ name, user }) => withUser(name, user)).join(", ");
}

function problems(site) {
  const sentences = [];
  // Without a credential, the site's reason only repeats the problem of each.
  if (site.reason && site.state !== "no_credential") {
    const retry = site.retry_at ? ` The next try is at ${when(site.retry_at)}.` : "";
    sentences.push(site.reason + retry);
  }
  for (const { problem, expires } of site.credentials) {
    if (problem) sentences.push(expires ? `${problem} Its expiry is ${when(expires)}.` : problem);
  }
  return sentences.map(text => h("div", {}, text));
}
