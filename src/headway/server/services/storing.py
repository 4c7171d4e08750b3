"""Putting admitted jobs to the scheduler, so that no key makes more than one job."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from headway.core.events import Accepted, Submit
from headway.model.errors import HeadwayError, RefusedError, UnavailableError
from headway.model.users import Caller
from headway.model.views import Receipt
from headway.server.driver import Driver
from headway.server.services.preloading import preloading
from headway.server.submission.admission import Admitted
from headway.server.views import answers

_UsersKey = tuple[str, str]


class Storing:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._held_keys: dict[_UsersKey, asyncio.Event] = {}
        """The keys of the jobs that are being stored, and what is set once that is over."""

    def earlier_receipt(self, caller: Caller, key: str | None) -> Receipt | None:
        reader = self._driver.reader
        id = reader.job_with_key(key, caller.name) if key else None
        return Receipt(id, reader.info(id).tasks, []) if id else None

    async def store(self, caller: Caller, jobs: Sequence[Admitted]) -> list[Receipt | HeadwayError]:
        """The jobs share a turn, and each is accepted or refused by itself. Their keys differ."""
        keys = [job.definition.key for job in jobs]
        async with self._holding({(caller.name, key) for key in keys if key}):
            earlier = [self.earlier_receipt(caller, key) for key in keys]
            new = [job for job, receipt in zip(jobs, earlier, strict=True) if receipt is None]
            outcomes = iter(await self._submit(new) if new else ())
        return [receipt or next(outcomes) for receipt in earlier]

    async def _submit(self, jobs: list[Admitted]) -> list[Receipt | HeadwayError]:
        outcomes = await self._ask(jobs, offers_deadline=False)
        for place, job in enumerate(jobs):
            if job.spec.deadline is not None and isinstance(outcomes[place], RefusedError):
                outcomes[place] = await self._with_offer(job)
        return [
            outcome if isinstance(outcome, HeadwayError) else answers.receipt(outcome, job.warnings)
            for job, outcome in zip(jobs, outcomes, strict=True)
        ]

    async def _with_offer(self, job: Admitted) -> Accepted | HeadwayError:
        """Have a fork repeat the refusal of a deadline, and find the one to offer in its place.

        If there is room by now, or no fork can be had, the scheduler itself is asked again.
        """
        try:
            async with preloading(self._driver, job.spec.dependencies):
                await self._driver.dry_run(Submit(job.spec), lambda *_: None, job.definition)
        except UnavailableError:
            pass
        except HeadwayError as refusal:
            return refusal
        (outcome,) = await self._ask([job], offers_deadline=True)
        return outcome

    async def _ask(
        self, jobs: list[Admitted], *, offers_deadline: bool
    ) -> list[Accepted | HeadwayError]:
        requests = [(Submit(job.spec, offers_deadline), job.definition) for job in jobs]
        async with preloading(self._driver, {id for x in jobs for id in x.spec.dependencies}):
            return await self._driver.submit(requests)

    @asynccontextmanager
    async def _holding(self, keys: set[_UsersKey]) -> AsyncIterator[None]:
        """A repeat of a request may come while the first is under way, and must wait for it."""
        while held := self._held_keys.keys() & keys:
            await self._held_keys[held.pop()].wait()
        released = asyncio.Event()
        self._held_keys |= dict.fromkeys(keys, released)
        try:
            yield
        finally:
            for key in keys:
                del self._held_keys[key]
            released.set()
