"""The table and the plot on a job's web page: how long they take, and how long others then wait."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import msgspec

from benchmarks.harness import Figure, seconds, server
from benchmarks.results import store_sweep
from benchmarks.stalls import MOST_MILLISECONDS, PAUSE_SECONDS

ROUNDS = 7
PLOT = {"x": "values.lr", "y": "result.loss", "colour": "values.model"}
VIEWS = (
    ("The first page of 100,000 tasks", "1/table", {}),
    ("Sorting them by a result", "1/table", {"sort": "result.loss"}),
    ("Filtering them", "1/table", {"filter": "resnet50 loss<0.1"}),
    ("Plotting them", "1/plot", PLOT),
    ("Sorting 1,000,000 waiting tasks by a value", "2/table", {"sort": "-values.b"}),
)


class Page:
    """Asks what the page's script would."""

    def __init__(self, address: str) -> None:
        parts = urlsplit(address)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._headers = {"Authorization": f"Bearer {parse_qs(parts.query)['token'][0]}"}
        self._opener = build_opener(ProxyHandler({}))

    def get(self, path: str, query: dict[str, str]) -> Any:
        request = Request(f"{self._origin}{path}?{urlencode(query)}", headers=self._headers)
        with self._opener.open(request) as response:
            return msgspec.json.decode(response.read())

    def show(self, path: str, query: dict[str, str]) -> None:
        """Ask until the server has gone through the job. A plot's version is noted in `query`."""
        while (answer := self.get(f"/page/jobs/{path}", query))["progress"] is not None:
            pass
        assert not answer["problem"], answer["problem"]
        if "version" in answer:
            query["known_version"] = answer["version"]


def speed() -> Iterator[Figure]:
    with server() as headway, ThreadPoolExecutor(1) as pool:
        headway("server", "stop")
        store_sweep(headway.home / "state.db")
        axis = ",".join(map(str, range(1000)))
        grid = ["--grid", f"a={axis}", "--grid", f"b={axis}"]
        headway("submit", "--not-before", "+1d", *grid, "--", "true", "{a}", "{b}")
        page = Page(headway("ui", "--no-open", "--port", 0).strip())
        waits = []
        for name, path, query in VIEWS:
            show = partial(page.show, path, dict(query))
            first = pool.submit(seconds, show)
            while not first.done():
                waits.append(seconds(partial(page.get, "/api/v1/bookings", {})))
                time.sleep(PAUSE_SECONDS)
            yield Figure(name, first.result(), "s")
            again = statistics.median(seconds(show) for _ in range(ROUNDS))
            yield Figure("... and refreshing that", 1000 * again, "ms")
        yield Figure(
            "The longest wait of another client", 1000 * max(waits), "ms", MOST_MILLISECONDS
        )
