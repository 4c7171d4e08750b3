"""Building the scheduler's parts, and giving each the others that it needs and no more."""

from collections.abc import Mapping

from headway.core.calendar.calendar import Calendar
from headway.core.events import Snapshot
from headway.core.execution.attempts import Attempts
from headway.core.execution.crashes import Crashes
from headway.core.execution.dependencies import Dependencies
from headway.core.execution.eligibility import Eligibility
from headway.core.execution.gangs import Gangs
from headway.core.execution.inputs import Inputs
from headway.core.execution.launcher import Launcher
from headway.core.execution.memory_growth import MemoryGrowth
from headway.core.execution.memory_shortage import MemoryShortage
from headway.core.execution.orders import LeaseOrders
from headway.core.execution.pauses import Pauses
from headway.core.execution.quarantine import Quarantine
from headway.core.execution.relay_closing import RelayClosing
from headway.core.handlers.booking_changes import BookingChanges
from headway.core.handlers.booking_requests import BookingRequests
from headway.core.handlers.job_requests import JobRequests
from headway.core.handlers.joining import Joining
from headway.core.handlers.passing_time import ClockStep, DueTimers
from headway.core.handlers.reports import WorkerReports
from headway.core.handlers.roster_requests import RosterRequests
from headway.core.handlers.router import Router
from headway.core.handlers.site_requests import SiteRequests
from headway.core.handlers.submissions import Submissions
from headway.core.handlers.task_requests import TaskRequests
from headway.core.invariants import Invariants
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.membership.awaiting import Awaiting
from headway.core.membership.loss import WorkerLoss
from headway.core.membership.regrouping import Regrouping
from headway.core.membership.retirement import Retirement
from headway.core.membership.returns import Returns
from headway.core.membership.suitability import Suitability
from headway.core.passes.backfill import Backfill
from headway.core.passes.backfill_reservations import Reserver
from headway.core.passes.moving_up import MovingUp
from headway.core.passes.parked_turns import ParkedTurns
from headway.core.passes.preemptible_backfill import PreemptibleBackfill
from headway.core.passes.prefetch import Prefetching
from headway.core.passes.publishing import Publishing
from headway.core.passes.quick_start import QuickStart
from headway.core.passes.relaying import Relaying
from headway.core.passes.reserved_starts import ReservedStarts
from headway.core.passes.resuming import Resuming
from headway.core.passes.shrinking import Shrinking
from headway.core.passes.sparing import Sparing
from headway.core.passes.stealing import Stealing
from headway.core.passes.topping_up import ToppingUp
from headway.core.pilots.credentials import CredentialPolicy
from headway.core.pilots.demand import PilotDemand
from headway.core.pilots.lifecycle import PilotLifecycle
from headway.core.pilots.prospects import Prospects
from headway.core.policies import Policies
from headway.core.promises.admission import DeadlineAdmission
from headway.core.promises.allowances import Allowances
from headway.core.promises.booked_deadlines import BookedDeadlines
from headway.core.promises.booking_admission import BookingAdmission
from headway.core.promises.bookings import BookingReconciler
from headway.core.promises.coverage import Coverage
from headway.core.promises.deadlines import DeadlineReconciler
from headway.core.promises.extras import Extras
from headway.core.promises.idle_bookings import IdleBookings
from headway.core.promises.immediate import ImmediateAdmission
from headway.core.promises.moves import BookingMover
from headway.core.promises.obstacles import Obstacles
from headway.core.promises.planner import Planning
from headway.core.promises.warnings import RestartWarnings
from headway.core.queries import Queries
from headway.core.queries.queued import QueueWaits
from headway.core.queries.timelines import Timelines
from headway.core.queries.waits import Waits
from headway.core.state.backfill import BackfillState, DataWaits
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.guests import Guests
from headway.core.state.health import Health
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.outbox import Outbox
from headway.core.state.pilots import Pilots
from headway.core.state.queues import Queues
from headway.core.state.quick_starts import QuickStarts
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites
from headway.core.state.sparing import SparingRound
from headway.core.state.steals import Steals
from headway.core.state.timers import Timers
from headway.core.state.usage import Usage


class Parts:
    """Only `Scheduler` has this object. Its attributes are the parts that it calls itself."""

    def __init__(
        self,
        snapshot: Snapshot,
        now: float,
        policies: Policies,
        credential_policies: Mapping[str, CredentialPolicy],
    ) -> None:
        # The owners of state
        counters = snapshot.counters
        clock = self.clock = Clock(now)
        timers = self.timers = Timers()
        calendar = self.calendar = Calendar()
        jobs = self.jobs = Jobs(clock, counters.job)
        leases = self.leases = Leases(clock, calendar, jobs, counters.lease)
        roster = self.roster = Roster(snapshot.roster_version)
        guests = Guests(snapshot.run_as_user, snapshot.shared_accounts)
        outbox = self.outbox = Outbox(roster)
        usage = self.usage = Usage(clock, roster, snapshot.usage)
        queues = self.queues = Queues(clock, calendar, policies.queue, usage)
        backfill_state = BackfillState()
        data_waits = DataWaits()
        quick_starts = QuickStarts()
        steals = self.steals = Steals()
        bookings = self.bookings = Bookings(snapshot.bookings, counters.booking)
        health = Health()
        replicas = self.replicas = Replicas(policies.bandwidth)
        sites = self.sites = Sites(snapshot.sites, guests)
        pilots = self.pilots = Pilots(clock, roster, snapshot.pilots, counters.pilot)

        # Execution
        dependencies = self.dependencies = Dependencies(jobs, policies.dependants_per_turn)
        eligibility = Eligibility(clock, calendar, roster, sites, pilots)
        inputs = Inputs(clock, roster, replicas)
        orders = LeaseOrders(clock, jobs, leases, roster, outbox)
        launcher = Launcher(
            clock,
            calendar,
            jobs,
            leases,
            bookings,
            replicas,
            steals,
            data_waits,
            inputs,
            orders,
            policies.placement,
        )
        pauses = Pauses(clock, calendar, jobs, leases, orders, quick_starts)
        memory_shortage = MemoryShortage(calendar, jobs, leases, roster, quick_starts, orders)
        crashes = self.crashes = Crashes(clock, calendar, jobs, roster)
        quarantine = self.quarantine = Quarantine(
            clock, calendar, jobs, roster, health, dependencies
        )
        memory_growth = MemoryGrowth(clock, jobs, bookings, roster, sites)
        attempts = Attempts(
            clock,
            calendar,
            jobs,
            leases,
            roster,
            replicas,
            orders,
            crashes,
            quarantine,
            memory_growth,
        )
        relay_closing = RelayClosing(clock, calendar, jobs, leases, leases.relays, orders, attempts)
        gangs = Gangs(clock, jobs, leases, roster, orders, attempts)

        # Membership
        affected_promises = AffectedPromises(calendar, jobs, leases, bookings)
        awaiting = Awaiting(jobs, roster, sites, eligibility)
        loss = self.loss = WorkerLoss(
            clock,
            calendar,
            jobs,
            leases,
            roster,
            pilots,
            health,
            replicas,
            attempts,
            gangs,
            crashes,
            dependencies,
            affected_promises,
            awaiting,
        )
        returns = Returns(
            clock, calendar, jobs, leases, usage, launcher, orders, attempts, dependencies
        )
        regrouping = self.regrouping = Regrouping(clock, calendar, jobs, roster, affected_promises)
        retirement = self.retirement = Retirement(
            clock, calendar, leases, roster, pilots, outbox, orders, affected_promises
        )
        suitability = self.suitability = Suitability(
            calendar,
            jobs,
            bookings,
            roster,
            sites,
            pilots,
            guests,
            backfill_state,
            affected_promises,
        )

        # Promises
        coverage = Coverage(clock, calendar, jobs, roster)
        mover = BookingMover(clock, calendar, jobs, bookings, roster)
        planning = Planning(
            clock, calendar, jobs, bookings, roster, eligibility, inputs, coverage, mover, policies
        )
        obstacles = Obstacles(clock, calendar, jobs, bookings, roster, eligibility, planning)
        extras = Extras(clock, calendar, jobs, bookings, roster, policies)
        allowances = Allowances(clock, bookings, extras)
        booked_deadlines = BookedDeadlines(calendar, jobs, bookings, planning, obstacles)
        booking_admission = BookingAdmission(
            clock,
            calendar,
            jobs,
            roster,
            eligibility,
            planning,
            obstacles,
            extras,
            allowances,
            booked_deadlines,
        )
        deadline_admission = DeadlineAdmission(
            clock, calendar, jobs, bookings, eligibility, planning, obstacles
        )
        immediate_admission = ImmediateAdmission(
            clock, calendar, jobs, eligibility, planning, obstacles
        )
        deadline_reconciler = self.deadline_reconciler = DeadlineReconciler(
            clock, calendar, jobs, roster, coverage, planning, extras
        )
        booking_reconciler = self.booking_reconciler = BookingReconciler(
            clock,
            timers,
            calendar,
            jobs,
            leases,
            queues,
            bookings,
            roster,
            eligibility,
            suitability,
            planning,
            mover,
            extras,
            booked_deadlines,
            policies.host,
        )
        self.restart_warnings = RestartWarnings(
            clock, calendar, jobs, bookings, mover, obstacles, policies.host
        )
        idle_bookings = self.idle_bookings = IdleBookings(
            clock, timers, calendar, jobs, bookings, roster, booking_reconciler, policies.idle
        )

        # Pilots
        pilot_lifecycle = PilotLifecycle(clock, calendar, roster, sites, pilots, retirement)
        prospects = Prospects(clock, roster, sites, pilots)
        self.pilot_demand = PilotDemand(
            clock,
            timers,
            calendar,
            queues,
            data_waits,
            roster,
            sites,
            pilots,
            eligibility,
            pilot_lifecycle,
            prospects,
            credential_policies,
        )

        # Passes
        moving_up = MovingUp(clock, calendar, jobs, roster, policies)
        self.reserved_starts = ReservedStarts(
            clock, calendar, jobs, queues, roster, inputs, launcher, mover, moving_up, policies.host
        )
        resuming = self.resuming = Resuming(clock, calendar, jobs, roster, backfill_state, pauses)
        self.sparing = Sparing(
            clock,
            timers,
            calendar,
            jobs,
            queues,
            bookings,
            roster,
            backfill_state,
            SparingRound(),
            mover,
            resuming,
        )
        self.topping_up = ToppingUp(bookings, backfill_state, extras)
        self.shrinking = Shrinking(
            clock, calendar, jobs, leases, roster, backfill_state, extras, mover, self.sparing
        )
        reserver = Reserver(
            clock,
            timers,
            calendar,
            jobs,
            queues,
            roster,
            backfill_state,
            mover,
            policies.queue,
            policies.host,
        )
        preemptible = PreemptibleBackfill(clock, calendar, jobs, leases, queues, roster, resuming)
        relaying = self.relaying = Relaying(
            clock,
            timers,
            calendar,
            jobs,
            leases,
            leases.relays,
            queues,
            roster,
            orders,
            launcher,
            relay_closing,
            policies.queue,
        )
        self.backfill = Backfill(
            clock,
            timers,
            calendar,
            jobs,
            leases,
            queues,
            steals,
            data_waits,
            roster,
            replicas,
            inputs,
            orders,
            launcher,
            crashes,
            reserver,
            preemptible,
            ParkedTurns(clock, calendar, leases, roster, jobs, pauses, orders),
            relaying,
            policies,
        )
        self.quick_start = QuickStart(
            clock,
            timers,
            calendar,
            jobs,
            leases,
            queues,
            roster,
            quick_starts,
            launcher,
            pauses,
            seconds=policies.queue.quick_start if policies.quick_start else 0.0,
        )
        self.stealing = Stealing(
            clock,
            timers,
            jobs,
            leases,
            queues,
            steals,
            roster,
            replicas,
            outbox,
            inputs,
            policies.stealing,
        )
        self.prefetching = Prefetching(
            clock, calendar, jobs, roster, outbox, inputs, policies.placement
        )
        self.publishing = Publishing(
            clock, timers, calendar, jobs, leases, queues, usage, orders, policies.queue
        )

        # Handlers
        self.due_timers = DueTimers(
            clock, timers, calendar, jobs, bookings, orders, booking_reconciler
        )
        self.clock_step = ClockStep(
            timers,
            calendar,
            jobs,
            leases,
            backfill_state,
            data_waits,
            quick_starts,
            steals,
            bookings,
            roster,
            replicas,
            sites,
            pilots,
        )
        joining = self.joining = Joining(
            clock,
            calendar,
            jobs,
            roster,
            replicas,
            pilots,
            outbox,
            crashes,
            affected_promises,
            loss,
            regrouping,
            suitability,
            booking_reconciler,
            pilot_lifecycle,
        )
        reports = WorkerReports(
            clock,
            calendar,
            jobs,
            leases,
            backfill_state,
            steals,
            roster,
            replicas,
            outbox,
            orders,
            attempts,
            gangs,
            pauses,
            relay_closing,
            memory_shortage,
            suitability,
            retirement,
            loss,
            returns,
            joining,
        )
        submissions = Submissions(
            clock,
            calendar,
            jobs,
            bookings,
            roster,
            sites,
            dependencies,
            eligibility,
            inputs,
            obstacles,
            extras,
            deadline_admission,
            immediate_admission,
            prospects,
        )
        job_requests = JobRequests(
            clock,
            calendar,
            jobs,
            leases,
            backfill_state,
            bookings,
            roster,
            dependencies,
            eligibility,
            orders,
            deadline_admission,
        )
        task_requests = TaskRequests(
            clock, timers, jobs, leases, roster, dependencies, eligibility, orders
        )
        booking_requests = BookingRequests(
            calendar,
            queues,
            bookings,
            obstacles,
            allowances,
            booking_admission,
            mover,
            booking_reconciler,
            idle_bookings,
        )
        booking_changes = BookingChanges(
            clock,
            calendar,
            jobs,
            leases,
            bookings,
            planning,
            obstacles,
            extras,
            allowances,
            booking_admission,
            mover,
            booked_deadlines,
        )
        roster_requests = RosterRequests(
            calendar,
            jobs,
            roster,
            pilots,
            outbox,
            quarantine,
            affected_promises,
            retirement,
            pilot_lifecycle,
        )
        site_requests = SiteRequests(clock, sites, pilots, affected_promises, pilot_lifecycle)
        self.router = Router(
            clock,
            jobs,
            pilots,
            dependencies,
            loss,
            suitability,
            mover,
            booking_reconciler,
            deadline_reconciler,
            pilot_lifecycle,
            reports,
            submissions,
            job_requests,
            task_requests,
            booking_requests,
            booking_changes,
            roster_requests,
            site_requests,
        )

        # Readers
        queue_waits = QueueWaits(
            clock, calendar, queues, data_waits, bookings, roster, eligibility, crashes, reserver
        )
        waits = Waits(
            clock,
            calendar,
            jobs,
            queues,
            bookings,
            roster,
            sites,
            dependencies,
            eligibility,
            awaiting,
            prospects,
            queue_waits,
            quick_starts,
        )
        timelines = Timelines(clock, calendar, jobs, leases, bookings, replicas)
        self.queries = Queries(
            clock, jobs, queues, bookings, roster, replicas, sites, pilots, guests, waits, timelines
        )
        self.invariants = Invariants(
            clock,
            timers,
            calendar,
            jobs,
            leases,
            queues,
            usage,
            steals,
            bookings,
            roster,
            replicas,
            pilots,
            dependencies,
            coverage,
        )
