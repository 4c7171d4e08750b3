"""Fetching the table of a job's tasks, which is the command line's and no part of the API."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

from headway.client.transport import Transport
from headway.model.task_table import TablePage

_PAGES_AHEAD = 2


def table_pages(transport: Transport, job: int, state: str | None) -> Iterator[TablePage]:
    """The server builds the next pages while the caller deals with one."""
    path = f"/jobs/{job}/table"

    def fetch(first: int | None, before: int | None) -> TablePage:
        return transport.call("GET", path, TablePage, state=state, first=first, before=before)

    breaks = transport.call("GET", f"{path}/breaks", list[int], state=state)
    coming: deque[Future[TablePage]] = deque()
    with ThreadPoolExecutor(_PAGES_AHEAD) as pool:
        for first, before in pairwise([None, *breaks, None]):
            coming.append(pool.submit(fetch, first, before))
            if len(coming) > _PAGES_AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
