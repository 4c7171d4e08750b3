"""A deputy's decisions: `handle(events, now) -> actions`, with no clock and no I/O.

The server grants leases and fills them with tasks. The deputy starts a lease's next task the moment
it has a slot, enforces time and memory limits, and pauses or vacates a lease when its terms say so,
with or without the server or the worker. It does not trust the server's arithmetic: nothing starts
or continues unless its resources are free on this machine too.

A task with files is *staged* while it is still queued, so it can be given back at any time. Once
it has exited it holds nothing, but has not ended until its outputs have been *collected*.

`now` is the machine's steady clock, so a step of the system's clock ends nothing early.
"""

import signal
from collections.abc import Container, Iterable
from itertools import islice
from math import inf

from msgspec.structs import replace

from headway.model import messages, patience
from headway.model.files import OutputStamps
from headway.model.jobs import Outcome
from headway.model.messages import (
    AttemptId,
    AttemptKey,
    Ended,
    Grant,
    Leaving,
    MemoryGrew,
    Occupied,
    Paused,
    Ready,
    Recall,
    Returned,
    Started,
    Steal,
    Uploaded,
    Vacated,
)
from headway.model.resources import Offer
from headway.worker.state.events import (
    Abandon,
    Action,
    Adopted,
    Backgrounded,
    Collect,
    Collected,
    CpusMeasured,
    Event,
    Exited,
    ExpectRestart,
    Explain,
    GpuMemoryMeasured,
    HeldElsewhere,
    Holding,
    LeaseOrder,
    Lingering,
    Measured,
    NeedsStaging,
    OrdersReceived,
    Orphaned,
    ReturnQueues,
    SendSignal,
    Signal,
    SignalKind,
    Spawn,
    Spawned,
    Staged,
    StagingFailed,
    Workspace,
)
from headway.worker.state.holdings import Holdings
from headway.worker.state.leases import (
    EndReason,
    HeldLease,
    OutputUpload,
    Run,
    apply_end_reason,
    cause_of_end,
)
from headway.worker.state.overdrafts import MAX_OVERDRAFT_GRACE_SECONDS, Overdrafts
from headway.worker.state.paused_turns import PausedTurns
from headway.worker.state.relay import Relay

LINGER_SECONDS = 1.0
"""What a command leaves behind may take this long to finish, as `tee` does in `>(tee log)`."""

BRIEF_LINGER_SECONDS = 0.1
"""The same with `end_leftovers`. SIGKILL then follows SIGTERM after `LINGER_SECONDS` at most."""

GROWTH_FACTOR = 1.25
MIN_GROWTH_BYTES = 64 << 20
"""A lease's memory is reported once it has grown by both this factor and this amount."""

_NOTHING_UPLOADED = Uploaded()


class LeaseMachine:
    def __init__(self, offer: Offer, max_runs: float = inf) -> None:
        """Beyond `max_runs` attempts with processes, paused or not, tasks wait in their queues."""
        self._max_runs = max_runs
        self._holdings = Holdings(offer)
        self._overdrafts = Overdrafts(offer)
        self._paused_turns = PausedTurns()
        self._relay = Relay()
        self._leases: dict[int, HeldLease] = {}
        self._dirty: dict[int, HeldLease] = {}
        """The leases that have changed, or that wait for resources to start or resume a task."""
        self._runs: dict[AttemptKey, Run] = {}
        self._staging: dict[AttemptKey, HeldLease] = {}
        self._uploads: dict[AttemptKey, OutputUpload] = {}
        self._occupied: frozenset[str] = frozenset()
        """The GPUs that are in use outside Headway."""
        self._least_orphan_wait = 0.0
        self._wake = inf
        self._now = 0.0
        self._actions: list[Action] = []
        self.leaving = False

    def handle(self, events: Iterable[Event], now: float) -> list[Action]:
        self._now = now
        actions = self._actions = []
        for event in events:
            self._apply(event)
        if self._overdrafts:
            self._overdrafts.expire(now)
        if now >= self._wake:
            self._act_on_deadlines()
        for lease in list(self._dirty.values()):
            self._serve(lease)
        while standby := self._relay.take_next():
            self._serve(self._hold(standby.grant_at(now), standby.skew))
        return actions

    def _serve(self, lease: HeldLease) -> None:
        """Pause, resume or start what is due in a lease, and drop it if it has nothing left."""
        id, now = lease.terms.lease, self._now
        if now >= lease.pause_at:
            self._pause(lease)
        elif lease.paused:
            self._resume(lease)
        if lease.queue:
            self._start_tasks(lease)
        if not lease.queue:
            waits_to_resume = lease.paused and lease.runs and now < lease.pause_at
            if not waits_to_resume:
                del self._dirty[id]
            if not (lease.runs or lease.uploading):
                del self._leases[id]
                self._relay.on_lease_ended(id)

    def next_wake(self) -> float:
        """When to call `handle` again if no event comes first. May be infinite."""
        return self._wake

    @property
    def idle(self) -> bool:
        return not (self._runs or self._uploads)

    @property
    def has_backlog(self) -> bool:
        """Whether a task waits for every slot, so that reports can wait to be sent together."""
        followed = self._relay.holders if self._relay.standbys else ()
        leases = self._leases.items()
        return bool(leases) and all(lease.queue or id in followed for id, lease in leases)

    def running(self) -> tuple[Started, ...]:
        attempts: tuple[Run | OutputUpload, ...] = (*self._runs.values(), *self._uploads.values())
        return tuple(attempt.started for attempt in attempts if attempt.started)

    def collecting(self) -> list[Collect]:
        """The requests to collect files that have not been answered."""
        return [Collect(key, upload.outcome) for key, upload in self._uploads.items()]

    def outcomes(self) -> list[Outcome]:
        """Those of the attempts that have exited, and whose files are yet to be collected."""
        return [upload.outcome for upload in self._uploads.values()]

    def may_yet_finish(self) -> bool:
        """Whether any attempt runs, or sends its last output, without having been interrupted."""
        return any(not run.is_interrupted for run in self._runs.values())

    def orphans_killed_at(self) -> float:
        return max((run.orphan_kill_at for run in self._runs.values()), default=-inf)

    def lease_ids(self) -> set[int]:
        return {*self._leases, *self._relay.standbys}

    def holding(self) -> Holding:
        overdrawn, awaited = self.contested_gpus()
        return replace(self._holdings.total(), overdrawn=overdrawn, awaited=awaited)

    def contested_gpus(self) -> tuple[frozenset[str], frozenset[str]]:
        """The GPUs that its attempts have overdrawn, and those that they wait for."""
        if not (self._overdrafts or self._holdings.elsewhere.overdrawn):
            return frozenset(), frozenset()
        return self._overdrafts.gpus, self._awaited_gpus()

    def is_alone_on(self, key: AttemptKey, gpu: str) -> bool:
        return self._holdings.is_alone_on(self._runs[key], gpu)

    def is_ending(self, key: AttemptKey) -> bool:
        """Whether the deputy has asked an attempt's command to end."""
        return self._runs[key].end_reason not in (None, EndReason.LEFTOVERS)

    def memory_limit(self, key: AttemptKey) -> int:
        return self._runs[key].lease.terms.needs.memory

    def check_invariants(self) -> None:
        self._holdings.check_invariants(self._runs.values())
        self._overdrafts.check_invariants(self._runs.values())
        assert all(run.deadline >= self._wake for run in self._runs.values())
        for lease in self._leases.values():
            assert lease.staging.keys() <= {
                lease.key(grant, position) for grant, position in lease.queue
            }
            assert lease.uploading == sum(x.lease is lease for x in self._uploads.values())
        assert self._staging == {key: x for x in self._leases.values() for key in x.staging}
        assert self._runs == {k: run for x in self._leases.values() for k, run in x.runs.items()}

    def _apply(self, event: Event) -> None:
        # The most frequent events come first.
        if isinstance(event, Exited):
            self._on_exited(self._runs.pop(event.key), event.outcome)
        elif isinstance(event, Spawned):
            self._on_spawned(self._runs[event.key], event.wall_time)
        elif isinstance(event, OrdersReceived):
            for order in event.orders:
                self._on_order(order, event.skew)
        elif isinstance(event, Measured):
            self._on_measured(self._runs[event.key], event.memory)
        elif isinstance(event, CpusMeasured):
            self._give_turns(event)
        elif isinstance(event, GpuMemoryMeasured):
            self._on_gpu_memory(self._runs[event.key], event.gpu, event.memory)
        elif isinstance(event, Lingering):
            self._end_leftovers_soon(self._runs[event.key])
        elif isinstance(event, Backgrounded):
            self._on_backgrounded(self._runs[event.key])
        elif isinstance(event, Staged | StagingFailed):
            self._on_staged(event)
        elif isinstance(event, Collected):
            if event.key in self._uploads:
                self._finish_upload(event.key, event.outcome, event.uploaded)
        elif isinstance(event, HeldElsewhere):
            self._holdings.elsewhere = event.holding
        elif isinstance(event, Occupied):
            self._occupied = frozenset(event.gpus)
        elif isinstance(event, ReturnQueues):
            self._return_queues()
        elif isinstance(event, Orphaned):
            self._return_queues()
            for run in self._runs.values():
                run.on_orphaned(self._now, self._least_orphan_wait)
            self._wake_for(self._runs.values())
        elif isinstance(event, ExpectRestart):
            self._least_orphan_wait = patience.RESTART_SECONDS
        elif isinstance(event, Adopted):
            self._least_orphan_wait = 0.0
            for run in self._runs.values():
                run.on_adopted()
        else:
            self._leave()

    def _on_spawned(self, run: Run, wall_time: float) -> None:
        job, index, attempt = run.key
        run.started = Started(
            lease=run.lease.terms.lease,
            job=job,
            index=index,
            attempt=attempt,
            at=wall_time,
            stamps=run.stamps,
        )
        self._actions.append(run.started)

    def _on_backgrounded(self, run: Run) -> None:
        if not run.end_reason:
            run.exited_after = run.run_time(self._now)
            self._wake_for([run])

    def _on_order(self, order: LeaseOrder, skew: float) -> None:
        if isinstance(order, Grant):
            self._on_grant(order, skew)
        elif order.lease in self._relay.standbys:
            if isinstance(order, Recall | messages.Stop):
                self._actions.append(self._relay.take(order.lease).returned())
        elif isinstance(order, Recall):
            attempts = self._dequeue(self._leases.get(order.lease))
            self._actions.append(Returned(order.lease, attempts))
        elif isinstance(order, Steal):
            attempts = self._dequeue(self._leases.get(order.lease), set(order.attempts))
            self._actions.append(Returned(order.lease, attempts, steal=order.id))
        elif lease := self._leases.get(order.lease):
            if isinstance(order, messages.Signal):
                self._on_signal(lease, order)
            else:
                self._on_stop(lease, set(order.attempts))

    def _on_signal(self, lease: HeldLease, order: messages.Signal) -> None:
        for index, attempt in order.attempts:
            run = lease.runs.get(AttemptKey(lease.terms.job, index, attempt))
            # A paused task's CPUs may be another's by now.
            if run and not (order.number == signal.SIGCONT and run.paused_at is not None):
                self._actions.append(SendSignal(run.key, order.number, order.to))

    def _on_grant(self, grant: Grant, skew: float) -> None:
        terms, relay = grant.terms, self._relay
        relay.on_terms(terms)
        if not terms.standby:
            if terms.lease in relay.standbys:  # The server has given it a slot.
                self._hold(relay.take(terms.lease).grant, skew)
            self._hold(grant, skew)
        elif grant.attempts:
            relay.add(grant, skew, self._now)
            if self.leaving:
                self._return_standbys()

    def _hold(self, grant: Grant, skew: float) -> HeldLease:
        terms = grant.terms
        if (lease := self._leases.get(terms.lease)) is None:
            lease = self._leases[terms.lease] = HeldLease()
        self._dirty[terms.lease] = lease
        lease.set_terms(terms, self._now, skew)
        if terms.adopts:
            index, attempt = terms.adopts
            self._adopt(lease, AttemptKey(terms.job, index, attempt))
        for run in lease.runs.values():
            self._holdings.recount(run)
        lease.queue.extend((grant, position) for position in range(len(grant.attempts)))
        if self.leaving:
            self._return_queue(lease)
        self._wake_for(lease.runs.values())
        return lease

    def _adopt(self, lease: HeldLease, key: AttemptKey) -> None:
        """Move an attempt into `lease` from the lane that it began in, unless it has ended."""
        if run := self._runs.get(key):
            lane = run.lease
            del lane.runs[key]
            self._dirty[lane.terms.lease] = lane
            run.lease = lease
            lease.runs[key] = run
            if run.started:
                run.started = replace(run.started, lease=lease.terms.lease)
            if not run.holds_cpus:
                lease.paused = True
        elif upload := self._uploads.get(key):
            lane = upload.lease
            lane.uploading -= 1
            self._dirty[lane.terms.lease] = lane
            upload.lease = lease
            lease.uploading += 1
            if upload.started:
                upload.started = replace(upload.started, lease=lease.terms.lease)

    def _start_tasks(self, lease: HeldLease) -> None:
        """Start queued tasks while there are slots and resources, and stage the next ones."""
        terms = lease.terms
        lease.awaited_gpus = frozenset()
        if self._now >= lease.vacate_at or not self._occupied.isdisjoint(terms.gpus):
            self._return_queue(lease)
        while lease.queue and len(lease.runs) + lease.uploading < terms.width:
            grant, position = lease.queue[0]
            key = lease.key(grant, position)
            workspace = lease.staging.get(key) if grant.terms.staged else Workspace()
            if workspace is None or terms.gated:
                self._await_files(lease, is_ready=workspace is not None)
                break
            if terms.gpus:
                overdrawn = self._overdrafts.gpus | self._holdings.elsewhere.overdrawn
                lease.awaited_gpus = overdrawn.intersection(terms.gpus)
            # It waits even if it is late. Given back now, it would only be granted again at once.
            if lease.awaited_gpus:
                break
            if self._now > lease.start_by:
                self._return_queue(lease)
                break
            gpus = self._holdings.room_for_task(lease)
            if gpus is None or len(self._runs) >= self._max_runs:
                break
            lease.queue.popleft()
            run = self._runs[key] = lease.runs[key] = Run(
                key, lease, gpus, self._now, grant.command
            )
            if grant.terms.staged:
                run.staged = True
                run.stamps = workspace.stamps
                del lease.staging[key], self._staging[key]
            self._holdings.recount(run)
            self._wake_for([run])
            self._actions.append(
                Spawn(
                    key=key,
                    grant=grant,
                    position=position,
                    terms=terms,
                    gpus=gpus,
                    workspace=workspace,
                )
            )
        # Stage enough tasks to fill the free slots, and then each slot once more.
        ahead = max(2 * terms.width - len(lease.runs), 0)
        for grant, position in islice(lease.queue, ahead):
            if grant.terms.staged and (key := lease.key(grant, position)) not in lease.staging:
                lease.staging[key] = None
                self._staging[key] = lease
                self._actions.append(NeedsStaging(terms.lease, key))

    def _await_files(self, lease: HeldLease, is_ready: bool) -> None:
        """Wait for the next task's files, or for its other nodes, until it is too late to start."""
        if self._now >= lease.start_by:
            self._actions.append(Returned(lease.terms.lease, self._dequeue(lease), late=True))
            return
        self._wake = min(self._wake, lease.start_by, lease.vacate_at)
        if is_ready and not lease.reported_ready:
            lease.reported_ready = True
            self._actions.append(Ready(lease.terms.lease))

    def _on_staged(self, event: Staged | StagingFailed) -> None:
        key = event.key
        if (lease := self._staging.get(key)) is None:
            return
        if isinstance(event, Staged):
            lease.staging[key] = event.workspace
        else:
            self._dequeue(lease, [_id_of(key)])
            self._report_end(lease, key, event.outcome)

    def _on_exited(self, run: Run, outcome: Outcome) -> None:
        lease = run.lease
        self._dirty[lease.terms.lease] = lease
        del lease.runs[run.key]
        self._holdings.release(run)
        self._overdrafts.on_exited(run)
        outcome = apply_end_reason(outcome, run)
        if not run.staged:
            self._report_end(lease, run.key, outcome)
            return
        upload = self._uploads[run.key] = OutputUpload(run, outcome, self._now)
        if self.leaving:
            upload.give_up_at = self._now + lease.terms.grace
        lease.uploading += 1
        self._wake = min(self._wake, upload.vacate_at, upload.give_up_at)
        self._actions.append(Collect(run.key, outcome))

    def _finish_upload(
        self, key: AttemptKey, outcome: Outcome, uploaded: Uploaded = _NOTHING_UPLOADED
    ) -> None:
        upload = self._uploads.pop(key)
        lease = upload.lease
        lease.uploading -= 1
        self._dirty[lease.terms.lease] = lease
        self._actions.append(Abandon(key))
        self._report_end(lease, key, outcome, uploaded, upload.stamps)

    def _report_end(
        self,
        lease: HeldLease,
        key: AttemptKey,
        outcome: Outcome,
        uploaded: Uploaded = _NOTHING_UPLOADED,
        stamps: OutputStamps | None = None,
    ) -> None:
        job, index, attempt = key
        self._actions.append(
            Ended(
                lease=lease.terms.lease,
                job=job,
                index=index,
                attempt=attempt,
                outcome=outcome,
                uploaded=uploaded,
                stamps=stamps,
            )
        )
        lease.failures = lease.failures + 1 if outcome.failure else 0
        if 0 < lease.terms.halt_after <= lease.failures:
            self._return_queue(lease)
        self._relay.on_result(lease.terms.lease, has_failed=outcome.failure is not None)
        if 0 < lease.terms.halt_after <= self._relay.failures:
            self._return_standbys()

    def _on_measured(self, run: Run, memory: int) -> None:
        run.memory = memory
        lease = run.lease
        limit = lease.terms.needs.memory
        if not limit:
            known = lease.known_memory
            if lease.memory > max(known * GROWTH_FACTOR, known + MIN_GROWTH_BYTES):
                lease.known_memory = lease.memory
                self._actions.append(MemoryGrew(lease.terms.lease, lease.memory))
        elif memory > limit:
            if not run.end_reason:
                self._set_end_reason(run, EndReason.MEMORY)
            self._kill(run)

    def _on_gpu_memory(self, run: Run, gpu: str, memory: int) -> None:
        self._overdrafts.on_measured(run, gpu, memory, self._now)
        if not run.overdraft:
            return
        is_awaited = gpu in self._awaited_gpus() | self._holdings.elsewhere.awaited
        if is_awaited or not self._holdings.is_alone_on(run, gpu):
            self._end(run, EndReason.GPU_MEMORY, most_grace=MAX_OVERDRAFT_GRACE_SECONDS)

    def _awaited_gpus(self) -> frozenset[str]:
        return frozenset(gpu for x in self._dirty.values() if x.queue for gpu in x.awaited_gpus)

    def _on_stop(self, lease: HeldLease, attempts: set[AttemptId]) -> None:
        if returned := self._dequeue(lease, attempts):
            self._actions.append(Returned(lease.terms.lease, returned))
        for index, attempt in sorted(attempts):
            key = AttemptKey(lease.terms.job, index, attempt)
            if (upload := self._uploads.get(key)) is None:
                continue
            if upload.outcome.succeeded:
                self._finish_upload(key, upload.outcome_without_files)
            else:
                self._limit_upload(upload)
        for run in lease.runs.values():
            if _id_of(run.key) in attempts:
                self._cut_notice_short(run)
                self._end(run, EndReason.INTERRUPTED, may_checkpoint=False)

    def _leave(self) -> None:
        if not self.leaving:
            self.leaving = True
            self._actions.append(Leaving())
        self._return_queues()
        for run in self._runs.values():
            if run.end_reason is EndReason.PREEMPTED:
                self._cut_notice_short(run)
            self._end(run, EndReason.INTERRUPTED)
        for upload in self._uploads.values():
            self._limit_upload(upload)

    def _limit_upload(self, upload: OutputUpload) -> None:
        """Give an upload no more than its lease's grace time from now."""
        upload.give_up_at = min(upload.give_up_at, self._now + upload.lease.terms.grace)
        self._wake = min(self._wake, upload.give_up_at)

    def _return_queues(self) -> None:
        for lease in self._leases.values():
            self._return_queue(lease)
        self._return_standbys()

    def _return_standbys(self) -> None:
        self._actions += [self._relay.take(id).returned() for id in [*self._relay.standbys]]

    def _return_queue(self, lease: HeldLease) -> None:
        if lease.queue:
            self._actions.append(Returned(lease.terms.lease, self._dequeue(lease)))

    def _dequeue(
        self, lease: HeldLease | None, only: Container[AttemptId] | None = None
    ) -> tuple[AttemptId, ...]:
        """Take attempts out of a lease's queue, abandon their staging, and return them."""
        if lease is None:
            return ()
        attempts = lease.take_from_queue(only)
        for key in [key for key in lease.staging if _id_of(key) in attempts]:
            del lease.staging[key], self._staging[key]
            self._actions.append(Abandon(key))
        return attempts

    def _pause(self, lease: HeldLease) -> None:
        """Stop a lease's processes, and report that once for each revision of its terms."""
        self._return_queue(lease)
        if lease.reported_paused or not lease.runs:
            return
        lease.paused = True
        lease.reported_paused = True
        for run in lease.runs.values():
            run.holds_cpus = False
            self._holdings.recount(run)
            self._stop(run)
        shortest_run = min(run.run_time(self._now) for run in lease.runs.values())
        terms = lease.terms
        self._actions.append(
            Paused(
                lease=terms.lease, revision=terms.revision, memory=lease.memory, ran=shortest_run
            )
        )

    def _resume(self, lease: HeldLease) -> None:
        """Continue a lease's processes, if there are CPUs for all of them."""
        if self._holdings.available("cpus") < lease.terms.needs.cpus * len(lease.runs):
            return
        lease.paused = False
        for run in lease.runs.values():
            run.holds_cpus = True
            self._holdings.recount(run)
            self._continue(run)
        self._wake_for(lease.runs.values())

    def _give_turns(self, measured: CpusMeasured) -> None:
        paused = [run for run in self._runs.values() if not (run.holds_cpus or run.end_reason)]
        chosen = self._paused_turns.choose(
            paused=dict.fromkeys(run.lease for run in paused if run.lease.terms.takes_turns),
            running=[run for run in self._runs.values() if run.holds_cpus],
            cpu_use=measured.use,
            free_cpus=self._holdings.available("cpus"),
            now=self._now,
        )
        for run in paused:
            if run.lease in chosen:
                self._continue(run)
            else:
                self._stop(run)
        self._wake_for(paused)

    def _stop(self, run: Run) -> None:
        if run.paused_at is None:
            run.paused_at = self._now
            if not run.end_reason:
                self._actions.append(Signal(run.key, SignalKind.STOP))

    def _continue(self, run: Run) -> None:
        if run.paused_at is not None:
            run.origin = run.origin + self._now - run.paused_at
            run.paused_at = None
            self._actions.append(Signal(run.key, SignalKind.CONTINUE))

    def _act_on_deadlines(self) -> None:
        now = self._now
        for run in self._runs.values():
            lease = run.lease
            if now >= run.time_limit_at:
                self._end(run, EndReason.TIME)
            if now >= lease.notice_at:
                self._end(run, EndReason.PREEMPTED)
            if now >= run.orphan_notice_at:
                self._end(run, EndReason.INTERRUPTED)
            if now >= run.warn_at:
                run.warned_after = max(run.warn_after, run.run_time(now))
                self._warn(run)
            if now >= min(lease.evict_by, run.kill_at, run.orphan_kill_at) and not run.killed:
                self._kill(run)
            elif now >= run.terminate_at:
                run.terminate_at = inf
                self._actions.append(Signal(run.key, SignalKind.TERMINATE))
            if now >= lease.pause_at:
                self._pause(lease)
        self._wake = inf
        self._wake_for(self._runs.values())
        for key, upload in list(self._uploads.items()):
            if now >= upload.give_up_at:
                self._finish_upload(key, upload.outcome_without_files)
                continue
            if now >= upload.vacate_at:
                upload.vacate_at = inf
                self._actions.append(Vacated(upload.lease.terms.lease))
            self._wake = min(self._wake, upload.vacate_at, upload.give_up_at)

    def _end(
        self, run: Run, reason: EndReason, may_checkpoint: bool = True, most_grace: float = inf
    ) -> None:
        """Ask an attempt to end.

        If it does not, it is killed after its grace time or, if preempted, when its lease ends.
        One that will run again gets any warning that it has asked for first, and SIGTERM later.
        """
        if run.end_reason:
            return
        terms = run.lease.terms
        self._set_end_reason(run, reason, was_stopped=not may_checkpoint)
        run.checkpointing = may_checkpoint and terms.checkpoints
        if reason is not EndReason.PREEMPTED:
            run.kill_at = self._now + min(terms.grace, most_grace)
        notice = min(run.kill_at, run.lease.evict_by, run.orphan_kill_at) - self._now
        if run.checkpointing:
            self._actions.append(Signal(run.key, SignalKind.CHECKPOINT))
        elif run.warning and may_checkpoint and run.is_interrupted and notice > 0:
            self._warn(run)
            run.terminate_at = self._now + notice - min(terms.grace, notice / 2)
        else:
            self._actions.append(Signal(run.key, SignalKind.TERMINATE))
        self._wake_for([run])

    def _set_end_reason(self, run: Run, reason: EndReason, was_stopped: bool = False) -> None:
        run.end_reason = reason
        if run.explains_end:
            self._actions.append(Explain(run.key, cause_of_end(run, was_stopped)))

    def _warn(self, run: Run) -> None:
        assert run.warning
        self._actions.append(SendSignal(run.key, run.warning.signal, run.warning.to))
        if run.paused_at is not None:
            self._actions.append(Signal(run.key, SignalKind.CONTINUE))

    def _cut_notice_short(self, run: Run) -> None:
        """End an attempt that has only been warned so far, with no more than its grace time."""
        if run.warning and run.is_interrupted and run.terminate_at < inf:
            run.terminate_at = self._now
            run.kill_at = min(run.kill_at, self._now + run.lease.terms.grace)
            self._wake_for([run])

    def _end_leftovers_soon(self, run: Run) -> None:
        """Schedule SIGTERM for the processes that an attempt's command has left.

        An attempt that is being ended has had SIGTERM already, unless it was asked to checkpoint
        or has only been warned.
        """
        linger, grace = LINGER_SECONDS, run.lease.terms.grace
        if run.ends_leftovers:
            linger, grace = BRIEF_LINGER_SECONDS, min(grace, LINGER_SECONDS)
        if not run.end_reason:
            run.end_reason = EndReason.LEFTOVERS
            run.kill_at = self._now + linger + grace
        elif run.killed or not (run.checkpointing or run.terminate_at < inf):
            return
        run.terminate_at = min(run.terminate_at, self._now + linger)
        run.checkpointing = False
        self._wake_for([run])

    def _kill(self, run: Run) -> None:
        self._actions.append(Signal(run.key, SignalKind.KILL))
        run.killed = True
        run.terminate_at = inf

    def _wake_for(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self._wake = min(self._wake, run.deadline)


def _id_of(key: AttemptKey) -> AttemptId:
    return key.task, key.attempt
