"""The loop around the scheduler: gather events, decide, commit, and only then act.

It does no I/O of its own and reads no clock. Whoever runs it supplies a store and a host, and calls
`turn` whenever there is something in the inbox or `next_wake` has come.

If a turn fails, the scheduler may be ahead of the store. That is handled as a crash would be: the
scheduler is rebuilt from what is stored, and the workers say again what they hold.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol

from headway import text
from headway.core.events import (
    Accepted,
    Answer,
    Changes,
    ClockStepped,
    Event,
    JobsLoaded,
    News,
    Reported,
    Request,
    Snapshot,
)
from headway.core.queries import Job
from headway.core.reasons.sites import NameTaken, PredecessorMayRun
from headway.core.scheduler import Scheduler
from headway.core.state import outbox
from headway.model.commands import Definition
from headway.model.errors import HeadwayError
from headway.model.messages import Grant, Order, Prefetch, Retire


class Store(Protocol):
    def snapshot(self) -> Snapshot: ...

    def jobs_needed_by(self, request: Request, in_memory: Mapping[int, Job]) -> list[Job]:
        """The jobs that must be in the scheduler's memory for a request, finished or not."""

    def jobs_reported(self, event: Reported, in_memory: Mapping[int, Job]) -> list[Job]:
        """The finished jobs that a worker's reports may bring back to life, with all that needs."""

    def commit(self, changes: Changes, definitions: Mapping[int, Definition]) -> None: ...

    def complete(self, order: Grant | Prefetch) -> Order:
        """Add to an order what the scheduler does not know: what its tasks are to run."""


class Host(Protocol):
    def on_commit(self, changes: Changes) -> None:
        """Called after each turn that has stored anything, before its orders are sent."""

    def send(self, orders: list[tuple[str, Order]]) -> None:
        """Called after every turn that has not failed, with each order and its worker."""

    def on_failure(self, error: Exception) -> HeadwayError:
        """End every worker's session, and return the error for the turn's requests. Or raise."""


class _Asked(NamedTuple):
    request: Request
    definition: Definition | None
    on_answer: Callable[[Answer | HeadwayError], object]


class Loop:
    def __init__(self, scheduler: Scheduler, store: Store, host: Host) -> None:
        self.scheduler = scheduler
        self._store = store
        self._host = host
        self._inbox: list[News | _Asked] = []
        self._clock_step = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._inbox

    def tell(self, news: Iterable[News]) -> None:
        self._inbox += news

    def ask(
        self,
        request: Request,
        on_answer: Callable[[Answer | HeadwayError], object],
        definition: Definition | None = None,
    ) -> None:
        """The answer comes once the effects are stored, with any new job's `definition`."""
        self._inbox.append(_Asked(request, definition, on_answer))

    def step_clock(self, by: float) -> None:
        """A step holds until a turn has stored it, since a rebuilt scheduler must take it again."""
        self._clock_step += by

    def turn(self, now: float) -> bool:
        """Return whether the turn was stored. Raise only if the scheduler cannot be rebuilt."""
        items, self._inbox = self._inbox, []
        asked = [item for item in items if isinstance(item, _Asked)]
        try:
            actions = self.scheduler.handle(self._events(items), now)
            if actions.changes:
                self._store.commit(actions.changes, _definitions(asked, actions.answers))
            self._clock_step = 0.0
            if actions.changes:
                self._host.on_commit(actions.changes)
            orders = [(worker, self._for_the_wire(order)) for worker, order in actions.orders]
        except Exception as error:
            failure = self._host.on_failure(error)
            for item in asked:
                item.on_answer(failure)
            self.scheduler = self.scheduler.rebuilt(self._store.snapshot(), now)
            return False
        self._host.send(orders)
        for item, answer in zip(asked, actions.answers, strict=True):
            item.on_answer(answer)
        return True

    def events_of(self, request: Request) -> list[Event]:
        """What a turn with only this request would give the scheduler."""
        return self._events([_Asked(request, None, lambda _: None)])

    def _events(self, items: list[News | _Asked]) -> list[Event]:
        events: list[Event] = [ClockStepped(self._clock_step)] if self._clock_step else []
        in_memory = self.scheduler.queries.jobs
        for item in items:
            needed = []
            if isinstance(item, _Asked):
                needed = self._store.jobs_needed_by(item.request, in_memory)
            elif isinstance(item, Reported):
                needed = self._store.jobs_reported(item, in_memory)
            if needed:
                events.append(JobsLoaded(needed))
            events.append(item.request if isinstance(item, _Asked) else item)
        return events

    def _for_the_wire(self, order: outbox.Order) -> Order:
        if isinstance(order, outbox.Dismissal):
            return Retire(
                text.describe_transition(order.reason),
                refused=order.refused,
                name_taken=isinstance(order.reason, NameTaken),
                try_again=isinstance(order.reason, PredecessorMayRun),
            )
        if isinstance(order, Prefetch) or (isinstance(order, Grant) and order.attempts):
            return self._store.complete(order)
        return order


def _definitions(asked: list[_Asked], answers: list[Answer]) -> dict[int, Definition]:
    return {
        answer.job: item.definition
        for item, answer in zip(asked, answers, strict=True)
        if item.definition and isinstance(answer, Accepted)
    }
