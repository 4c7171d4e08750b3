"""A handle on a job. It holds only the job's number: every question goes to the server."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Unpack

from headway.client.keywords import CommandLine, Duration, Path, Word, seconds, terminal_of, text_of
from headway.client.logs import as_lines, read_chunks
from headway.client.reruns import send_rerun
from headway.client.steps import Step
from headway.client.submission import Limits, Options, limits, new_key
from headway.client.transport import Transport
from headway.client.waiting import Callbacks, poll, watch
from headway.model.errors import BadInputError, NotFoundError
from headway.model.jobs import Recipient, State, Stream
from headway.model.requests import NewTerms, RetryTerms
from headway.model.signals import parse_signal
from headway.model.step_api import NewStep
from headway.model.task_table import JobWarnings
from headway.model.views import JobDetails, JobInfo, Reason, Receipt, TaskDetails, TaskInfo

_TASKS_PER_PAGE = 5000


class Job:
    """Made by `Client.submit` and `Client.job`. An `index` narrows a method to one task."""

    def __init__(self, transport: Transport, callbacks: Callbacks, id: int) -> None:
        self.id = id
        self._transport = transport
        self._callbacks = callbacks
        self._path = f"/jobs/{id}"

    def __repr__(self) -> str:
        return f"<headway.Job {self.id}>"

    @property
    def state(self) -> State:
        """The state now. It is a `str`, so `job.state == "succeeded"` works."""
        return poll(self._transport, [self.id], 0)[0].state

    def done(self) -> bool:
        return self.state.finished

    def wait(self, timeout: Duration | None = None) -> JobInfo:
        """Wait until the job has ended, however it ends, and its callbacks have been called."""
        limit = None if timeout is None else seconds(timeout)
        *_, final = watch(self._transport, [self.id], limit, at_once=False)
        self._callbacks.fire(self.id)
        return final[0]

    def add_done_callback(self, callback: Callable[["Job"], object]) -> None:
        """Have `callback(job)` called once, when the job has ended: at once, if it already has."""
        done = self.done()
        self._callbacks.add(self.id, lambda: callback(self))
        if done:
            self._callbacks.fire(self.id)

    def show(self) -> JobDetails:
        return self._transport.call("GET", self._path, JobDetails)

    def why(self, index: int | None = None) -> Reason:
        return self._transport.call("GET", f"{self._path}/why", Reason, index=index)

    def task(self, index: int) -> TaskDetails:
        return self._transport.call("GET", f"{self._path}/tasks/{index}", TaskDetails)

    def tasks(self, state: str | None = None) -> list[TaskInfo]:
        return list(self.iter_tasks(state))

    def iter_tasks(self, state: str | None = None) -> Iterator[TaskInfo]:
        """The tasks in index order, fetched a page at a time."""
        path = f"{self._path}/tasks"
        first = 0
        while True:
            page = self._transport.call(
                "GET", path, list[TaskInfo], state=state, first=first, limit=_TASKS_PER_PAGE
            )
            yield from page
            if len(page) < _TASKS_PER_PAGE:
                return
            first = page[-1].index + 1

    def warnings(self) -> JobWarnings:
        """Which scripts differed between its tasks, and whether any result was ignored."""
        return self._transport.call("GET", f"{self._path}/warnings", JobWarnings)

    def logs(
        self,
        index: int | None = None,
        *,
        stderr: bool = False,
        both: bool = False,
        label: bool = False,
        tail: int | None = None,
        attempt: int | None = None,
        node: int | None = None,
    ) -> bytes:
        """What has been written so far, in index order.

        With `both`, each task's standard error follows its standard output. `label` begins each
        line with its task's index and values. `tail` is so many last lines of each task's streams.
        """
        pieces = self.iter_logs(
            index, stderr=stderr, both=both, label=label, tail=tail, attempt=attempt, node=node
        )
        return b"".join(pieces)

    def iter_logs(
        self,
        index: int | None = None,
        *,
        stderr: bool = False,
        both: bool = False,
        label: bool = False,
        tail: int | None = None,
        attempt: int | None = None,
        node: int | None = None,
        every_attempt: bool = False,
        follow: bool = False,
    ) -> Iterator[bytes]:
        """The tasks' output, in pieces. With `follow`, they go on until the tasks have ended."""
        query = {
            "stream": Stream.STDERR if stderr else Stream.STDOUT,
            "index": index,
            "attempt": attempt,
            "node": node,
            "every_attempt": every_attempt or None,
            "follow": follow or None,
        }
        if not (both or label) and tail is None:
            return read_pieces(self._transport, self.id, query)
        query |= {"values": label, "last_lines": tail}
        if both:
            del query["stream"]
        return as_lines(read_chunks(self._transport, self.id, query), label)

    def exec(
        self,
        command: Sequence[Word],
        index: int | None = None,
        *,
        node: int = 0,
        attempt: int | None = None,
        env: Mapping[str, str] | None = None,
        clean_env: bool = False,
        cwd: Path | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Step:
        """Start a command within a running task. It counts against that, and ends with it.

        `env` is laid over the task's environment. With `clean_env`, only the variables that say
        where the task runs are kept of that. `terminal` is `(rows, columns)`.
        """
        if isinstance(command, str | bytes) or not command:
            raise BadInputError("A command is a list of arguments, and has at least one.")
        new = NewStep(
            key=new_key(),
            index=index,
            node=node,
            attempt=attempt,
            argv=[text_of(word) for word in command],
            env={name: text_of(value) for name, value in (env or {}).items()},
            clean_env=clean_env,
            cwd=None if cwd is None else text_of(cwd),
            terminal=terminal_of(terminal),
        )
        return Step(self._transport, self.id, new)

    def connect(self, port: int, index: int | None = None, *, node: int = 0) -> Step:
        """Connect to a TCP port on which one of a running task's processes listens."""
        return Step(self._transport, self.id, NewStep(new_key(), index, node, port=port))

    def close_step(self, id: str) -> None:
        """Kill a step by its `id`, if it still runs."""
        with suppress(NotFoundError):
            self._transport.call("DELETE", f"{self._path}/steps/{id}", type(None))

    def console(self) -> Step:
        """Wait for a job that was submitted with a `console` to start, and take that."""
        return Step(self._transport, self.id, NewStep(new_key(), console=True))

    def cancel(self, index: int | str | None = None, *, waiting: bool = False) -> Receipt:
        """`index` may be ranges, such as `"1-5,8"`. With `waiting`, no task that runs is ended."""
        is_several = waiting or isinstance(index, str)
        query = {"indexes" if is_several else "index": index, "waiting": waiting or None}
        return self._transport.call("POST", f"{self._path}/cancel", Receipt, None, **query)

    def hold(self) -> Receipt:
        """Start no more tasks until `resume`. Those that run go on."""
        return self._transport.call("POST", f"{self._path}/hold", Receipt)

    def requeue(self, index: int | None = None) -> Receipt:
        """Run tasks again, whether they run or have finished. A task may requeue itself."""
        return self._transport.call("POST", f"{self._path}/requeue", Receipt, index=index)

    def signal(self, number: int | str, index: int | None = None, to: str = "command") -> Receipt:
        """Signal the `"command"` of each running task, its `"steps"`, or `"all"` its processes."""
        if to not in list(Recipient):
            raise BadInputError(f"A signal goes to 'command', 'steps' or 'all', and not to {to!r}.")
        query = {"number": parse_signal(str(number)), "to": to, "index": index}
        return self._transport.call("POST", f"{self._path}/signal", Receipt, None, **query)

    def pause(self) -> Receipt:
        return self._transport.call("POST", f"{self._path}/pause", Receipt)

    def resume(self) -> Receipt:
        return self._transport.call("POST", f"{self._path}/resume", Receipt)

    def update(self, *, force: bool = False, **terms: Unpack[Limits]) -> Receipt:
        body = NewTerms(force=force, **limits(terms))
        return self._transport.call("PATCH", self._path, Receipt, body)

    def rerun(
        self,
        command: CommandLine = (),
        *,
        without: str | Iterable[str] = (),
        **options: Unpack[Options],
    ) -> "Job":
        """Submit it again as a new job. Keywords are those of `submit`, and None changes nothing.

        `env`, `resource` and `grid` add to what was there. `without` names options to take away.
        """
        path = f"{self._path}/rerun"
        receipt = send_rerun(self._transport, path, Receipt, self.show(), command, without, options)
        return Job(self._transport, self._callbacks, receipt.id)

    def retry(
        self,
        index: int | None = None,
        *,
        cancelled: bool = False,
        force: bool = False,
        **terms: Unpack[Limits],
    ) -> Receipt:
        """Run the failed tasks again, and what they blocked."""
        body = RetryTerms(cancelled=cancelled, force=force, **limits(terms))
        return self._transport.call("POST", f"{self._path}/retry", Receipt, body, index=index)


def read_pieces(
    transport: Transport,
    job: int,
    query: Mapping[str, object],
    on_gap: Callable[[], object] | None = None,
) -> Iterator[bytes]:
    cursor = None
    while True:
        response, data = transport.exchange("GET", f"/jobs/{job}/logs", cursor=cursor, **query)
        if on_gap and response.getheader("Headway-Gap"):
            on_gap()
        if data:
            yield data
        if (cursor := response.getheader("Headway-Cursor")) is None:
            return
