// The view of machines: workers, their GPUs, sites and pilots.

import { byId, fill } from "./dom.js";
import { gpuTable } from "./gpu_table.js";
import { ask } from "./server.js";
import { pilotTable, siteTable } from "./site_tables.js";
import { hasTrouble, workerTable } from "./worker_table.js";

const ENDED_PILOTS_SHOWN = 10;
const NAMES = new Intl.Collator(undefined, { numeric: true });

function troubledFirst({ worker: one }, { worker: other }) {
  if (hasTrouble(one) === hasTrouble(other)) return NAMES.compare(one.name, other.name);
  return hasTrouble(one) ? -1 : 1;
}

async function loadMachines(signal) {
  const [machines, sites, pilots] = await Promise.all([
    ask("/page/machines", { signal }),
    ask("sites", { signal }),
    ask("pilots", { finished: ENDED_PILOTS_SHOWN, signal }),
  ]);
  machines.sort(troubledFirst);
  const workers = machines.map(({ worker }) => worker);
  fill(byId("workers"), workerTable(workers));
  byId("with-gpus").hidden = !workers.some(worker => worker.gpus.length);
  fill(byId("gpus"), gpuTable(machines));
  fill(byId("sites"), siteTable(sites));
  byId("borrowed").hidden = !sites.length && !pilots.length;
  fill(byId("pilots"), pilotTable(pilots.toReversed()));
}

export const machinesView = { load: loadMachines };
