"""Which paused tasks run for a while, in case the tasks that have their CPUs are waiting for them.

A paused task keeps its locks. If the tasks that run wait for one of those, they never end, and so
the pause never would. No kind of lock can be seen for certain, so two things are done instead:

- Paused tasks run on the CPUs of tasks that have been asleep for a minute.
- In each round, one of them runs briefly whatever the others do, since a wait may also be busy.

A task that has such a turn holds no CPUs, and the server still counts it as paused.
"""

from collections.abc import Collection, Mapping

from headway.model.messages import AttemptKey
from headway.worker.state.leases import HeldLease, Run

ASLEEP_CPUS = 0.1
ASLEEP_SECONDS = 60.0
"""A task is asleep once it has used less than so many CPUs for so long."""
ROUND_SECONDS = 300.0
BRIEF_TURN_SECONDS = 5.0


class PausedTurns:
    def __init__(self) -> None:
        self._line: list[HeldLease] = []
        """The paused leases that take turns. In each round, the first goes to the back."""
        self._round_began = 0.0
        self._brief_turn_ends = 0.0
        self._quiet_since: dict[AttemptKey, float] = {}

    def choose(
        self,
        paused: Collection[HeldLease],
        running: Collection[Run],
        cpu_use: Mapping[AttemptKey, float | None],
        free_cpus: int,
        now: float,
    ) -> set[HeldLease]:
        """Those of the paused leases that are to run until the next measurement."""
        self._quiet_since = {
            run.key: self._quiet_since.get(run.key, now)
            for run in running
            if (use := cpu_use.get(run.key)) is not None and use < ASLEEP_CPUS
        }
        self._follow(paused, now)
        chosen = {*self._line[:1]} if now < self._brief_turn_ends else set()
        if asleep := [run for run in running if self._is_asleep(run, now)]:
            idle_cpus = free_cpus + sum(run.lease.terms.needs.cpus for run in asleep)
            for lease in self._line:
                if (cpus := lease.terms.needs.cpus * len(lease.runs)) <= idle_cpus:
                    idle_cpus -= cpus
                    chosen.add(lease)
        return chosen

    def _follow(self, paused: Collection[HeldLease], now: float) -> None:
        staying = [lease for lease in self._line if lease in paused]
        if not staying:
            self._round_began = self._brief_turn_ends = now
        elif now >= self._round_began + ROUND_SECONDS:
            staying.append(staying.pop(0))
            self._round_began = now
            self._brief_turn_ends = now + BRIEF_TURN_SECONDS
        self._line = [*dict.fromkeys([*staying, *paused])]

    def _is_asleep(self, run: Run, now: float) -> bool:
        return now - self._quiet_since.get(run.key, now) >= ASLEEP_SECONDS
