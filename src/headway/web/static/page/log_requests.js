// Fetching a task's output. A `source` is { job, index, attempt, stream, node }.

import { h } from "./dom.js";
import { ask, NoAnswer, request } from "./server.js";

const TIME_LIMIT_MS = 60_000;
// The browser must have begun to save a file before its address is given up.
const DOWNLOAD_ADDRESS_MS = 60_000;

// A `LogOutline` of views/task_log.py. Without a node, the server chooses one.
export function fetchOutline({ job, index, node }, signal) {
  return ask(`/page/logs/${job}/${index}`, { node, signal: withTimeLimit(signal) });
}

// The `bytes` from an offset on, with the fields of a `Position` of views/task_log.py.
export async function fetchPiece({ job, index, attempt, stream, node }, { offset, last, signal }) {
  const options = { stream, node, offset, last, signal: withTimeLimit(signal) };
  const response = await request("GET", `/page/logs/${job}/${index}/${attempt}`, options);
  const position = JSON.parse(response.headers.get("Headway-Position"));
  const buffer = await response.arrayBuffer().catch(asNoAnswer);
  return { ...position, bytes: new Uint8Array(buffer) };
}

// Save all that is stored, as it was written. A plain link would need the token in its address.
export async function download({ job, index, attempt, stream, node }, { onProgress, signal }) {
  const parts = [];
  let size = 0;
  let cursor;
  do {
    const options = { index, attempt, stream, node, cursor, signal: withTimeLimit(signal) };
    const response = await request("GET", `jobs/${job}/logs`, options);
    const part = await response.blob().catch(asNoAnswer);
    parts.push(part);
    size += part.size;
    onProgress(size);
    cursor = response.headers.get("Headway-Cursor");
  } while (cursor !== null);
  const nodePart = node > 0 ? `-node${node}` : "";
  const name = `job${job}.${index}-attempt${attempt}${nodePart}-${stream}.log`;
  const address = URL.createObjectURL(new Blob(parts));
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), DOWNLOAD_ADDRESS_MS);
}

// Wait before the next request, and for as long as the page is hidden.
export async function pause(milliseconds, signal) {
  await new Promise(resolve => setTimeout(resolve, milliseconds));
  if (document.hidden && !signal.aborted) {
    await new Promise(resolve =>
      document.addEventListener("visibilitychange", resolve, { once: true }),
    );
  }
}

function withTimeLimit(signal) {
  return AbortSignal.any([signal, AbortSignal.timeout(TIME_LIMIT_MS)]);
}

function asNoAnswer() {
  throw new NoAnswer();
}
