"""Fetching the table of a job's tasks, which is the command line's and no part of the API."""

from collections.abc import Iterator

from headway.client.transport import Transport
from headway.model.task_table import TablePage


def table_pages(transport: Transport, job: int, state: str | None) -> Iterator[TablePage]:
    first: int | None = 0
    while first is not None:
        page = transport.call("GET", f"/jobs/{job}/table", TablePage, state=state, first=first)
        yield page
        first = page.next
