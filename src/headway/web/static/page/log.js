// One task's output, from near its end and then as it is written.

import { byId, fill, h } from "./dom.js";
import { explain } from "./notices.js";
import { request } from "./server.js";
import { button } from "./widgets.js";

const LOG_BYTES = 200_000;

export const log = {
  pane: byId("log"),

  // Show the first task until another is chosen, and a task again once it has been retried.
  suggest(job, tasks) {
    const same = tasks.find(task => task.index === this.task?.index);
    if (!this.task) this.open(job, tasks[0]);
    else if (same && this.ended && same.attempts > this.task.attempts)
      this.open(job, same, false, this.stream);
    else if (same && !this.ended) this.task = same;
  },

  open(job, task, chosen = false, stream = task.state === "failed" ? "stderr" : "stdout") {
    this.close();
    Object.assign(this, { task, stream, stop: new AbortController(), ended: false });
    const choice = name =>
      button(name, () => this.open(job, this.task, false, name), {
        "aria-pressed": name === stream,
      });
    fill(
      byId("log-head"),
      h("h2", {}, `Logs of ${job.id}.${task.index}`),
      ["stdout", "stderr"].map(choice),
    );
    byId("logs").hidden = false;
    if (chosen) this.pane.focus();
    this.follow(job.id, { index: task.index, stream, follow: true, signal: this.stop.signal });
  },

  close() {
    this.stop?.abort();
    this.task = null;
    this.pane.textContent = "";
    byId("logs").hidden = true;
  },

  async follow(job, query) {
    const [{ pane }, { signal }, decoder] = [this, query, new TextDecoder()];
    let [text, cursor] = ["", undefined];
    while (cursor !== null && !signal.aborted) {
      try {
        const response = await request("GET", `jobs/${job}/logs`, {
          ...query,
          cursor,
          tail: LOG_BYTES,
        });
        const piece = decoder.decode(await response.arrayBuffer(), { stream: true });
        cursor = response.headers.get("Headway-Cursor");
        if (signal.aborted) return;
        // As a terminal would: a carriage return begins its line again, and colours are dropped.
        text = (text + piece)
          .slice(-LOG_BYTES)
          .replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "")
          .replace(/\r+\n/g, "\n")
          .split("\n")
          .map(line => line.slice(line.lastIndexOf("\r", line.length - 2) + 1))
          .join("\n");
        const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
        if (piece || cursor === null) pane.textContent = text || "It wrote nothing here.";
        if (atEnd) pane.scrollTop = pane.scrollHeight;
        await new Promise(resolve => setTimeout(resolve, 200));
      } catch (error) {
        if (signal.aborted) return;
        if (error.status < 500) return void (pane.textContent = explain(error));
        await new Promise(resolve => setTimeout(resolve, 2000));
      }
    }
    if (!signal.aborted) this.ended = true;
  },
};
