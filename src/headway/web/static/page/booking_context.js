// What the booking form knows of the cluster: its workers, and the time by the server's clock.

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const CLOCK_LAG_SECONDS = 15;
let gpusByWorker = new Map();
let serverAheadSeconds = 0;

// Take in an answer of /page/bookings.
export function learn({ workers, now }) {
  gpusByWorker = new Map(workers.map(worker => [worker.name, worker.gpus]));
  serverAheadSeconds = now - Date.now() / 1000;
}

export function serverNow() {
  return Date.now() / 1000 + serverAheadSeconds;
}

// Whether a time is in the future by more than our idea of the server's clock may lag.
export function isAhead(time) {
  return time > serverNow() + CLOCK_LAG_SECONDS;
}

export function workerNames() {
  return [...gpusByWorker.keys()].sort(byName);
}

export function gpusOf(worker) {
  return gpusByWorker.get(worker) ?? [];
}
