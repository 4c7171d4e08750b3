"""The web page in Chromium, with 200 workers of 4 GPUs each and a job of a million tasks."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from functools import partial

import headway as api
from benchmarks.cluster import CROWD, FORK_WORKERS, cluster
from benchmarks.harness import Figure, seconds

WORKER = '{"name": "w%d", "cpus": 4, "gpus": 4}'
VIEWS = {"calendar": "#/calendar", "jobs": "#/jobs", "a job": "#/jobs/1", "machines": "#/machines"}
ROUNDS = 7
# From asking the server until the browser has laid out what came.
REFRESH = """async () => {
    await (await import("/static/page/refresh.js")).refresh();
    document.body.offsetHeight;
}"""
MOVES = """async () => {
    const { calendar } = await import("/static/page/calendar.js");
    for (let n = 0; n < 100; n++) calendar.move(0.001);
}"""


def speed() -> Iterator[Figure]:
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        print("Skipped: there is no Chromium.")
        return
    with (
        cluster(0) as (headway, start),
        api.Client(headway.home) as client,
        sync_playwright() as pw,
    ):
        start(sys.executable, "-c", FORK_WORKERS, "ticket", str(CROWD), WORKER)
        client.workers.wait(CROWD, 300)
        terms = {"array": "1-1000000", "gpus": 1, "time": "1h", "cwd": headway.folder}
        job = client.submit(["sleep", "3000"], **terms)
        for number in range(CROWD):
            client.book(f"+{2 + number % 20}h", for_="2h", gpus=2, on=f"w{number}")
        while job.show().counts["running"] < 4 * CROWD:
            client.workers.wait(CROWD)

        browser = pw.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )
        (page := browser.new_page()).goto(headway("ui", "--no-open", "--port", 0).strip())
        for name, view in VIEWS.items():
            page.evaluate("view => { location.hash = view; }", view)
            times = sorted(1000 * seconds(partial(page.evaluate, REFRESH)) for _ in range(ROUNDS))
            detail = f"{times[0]:.0f} to {times[-1]:.0f}"
            yield Figure(f"Refreshing {name}", statistics.median(times), "ms", 500, detail)
            if name == "calendar":
                each = 10 * seconds(partial(page.evaluate, MOVES))
                yield Figure("... and drawing one frame of it", each, "ms", 16)
        job.cancel()
