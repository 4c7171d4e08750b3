"""Telling each worker how it may act for the users whose work it is given, and for no others.

That travels in the frame with the first such order or query, again after each `Hello`, and whenever
it changes. A key never goes to a pilot, nor to a worker that has sudo.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from headway.core.events import Reported
from headway.core.queries import Worker
from headway.model.messages import Grant, Hello, Order, Prefetch, Probe, Query, StatRequest
from headway.model.users import Account, AccountAccess
from headway.server.driver import Driver


class KeyDelivery:
    def __init__(self, driver: Driver, keys: Callable[[], Mapping[str, str]]) -> None:
        self._driver = driver
        self._keys = keys
        self._accounts: defaultdict[str, set[str]] = defaultdict(set)
        """The accounts whose work each worker has been given, by the worker's identity."""
        self._due: set[str] = set()
        driver.report_hooks.append(self._on_reports)
        driver.access_for = self._access_for

    def refresh(self) -> None:
        self._due.update(self._accounts)

    def _on_reports(self, event: Reported) -> None:
        if event.reports and isinstance(event.reports[0], Hello):
            self._due.add(event.worker)

    def _access_for(
        self, messages: Iterable[tuple[str, Order | Query]]
    ) -> dict[str, AccountAccess]:
        for identity, message in messages:
            account = _account_of(message)
            if account and account.guest and account.name not in self._accounts[identity]:
                self._accounts[identity].add(account.name)
                self._due.add(identity)
        if not self._due:
            return {}
        due, self._due = self._due, set()
        workers = self._driver.queries.workers
        for gone in self._accounts.keys() - workers.keys():
            del self._accounts[gone]
        return {identity: self._access_of(workers[identity]) for identity in due & workers.keys()}

    def _access_of(self, worker: Worker) -> AccountAccess:
        queries, accounts = self._driver.queries, self._accounts[worker.identity]
        leased = (queries.jobs[id].spec.account for id in queries.timelines.jobs_on(worker))
        accounts.update(account.name for account in leased if account.guest)
        if worker.profile.run_as_user:
            return AccountAccess()
        if worker.profile.pilot:
            admitted = (x for x in accounts if worker.traits.admits(Account(x, guest=True)))
            return AccountAccess(shared=frozenset(admitted))
        keys = {name: key for name, key in self._keys().items() if name in accounts}
        return AccountAccess(keys, queries.shared_accounts & accounts)


def _account_of(message: Order | Query) -> Account | None:
    if isinstance(message, Grant):
        return message.terms.account
    return message.account if isinstance(message, Prefetch | Probe | StatRequest) else None
