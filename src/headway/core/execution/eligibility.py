"""Which workers could take a request, and what keeps it from the others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf

from headway.core.calendar import packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import Layout
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.reasons import fit, refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.pilots import Pilots
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites, SiteStatus
from headway.model.bookings import BookedNode
from headway.model.gpus import ANY_WHOLE_GPU, GpuNeeds, GpuSpec
from headway.model.resources import Shape
from headway.model.workers import WorkerState

NamedOffer = tuple[str, dict[str, int]]
"""A name, and its room as `Offer.room` counts that for the request in question."""


@dataclass(frozen=True)
class Eligibility:
    clock: Clock
    calendar: Calendar
    roster: Roster
    sites: Sites
    pilots: Pilots

    def usable(self, shape: Shape, partition: Partition | None = None) -> list[WorkerTimeline]:
        """Where one of a request's nodes could be put, given time."""
        timelines = (partition or self.calendar).timelines.values()
        return packing.usable(self.roster.ready_among(timelines), shape)

    def check_size(self, shape: Shape, is_booking: bool = False) -> None:
        """Refuse what could not be held even on idle machines. With none at all, anything goes."""
        if shortfall := self.shortfall(shape, with_sites=not is_booking):
            raise RefusalError(refusals.TooLarge(shortfall, is_booking))

    def check_sizes(self, groups: Iterable[Group]) -> None:
        """The same for the tasks of each group."""
        for group in groups:
            if shortfall := self.shortfall(group.shape, with_sites=True):
                task = group.job.example_of(group)
                raise RefusalError(refusals.TooLarge(shortfall, is_booking=False, task=task))

    def check_exclusions(self, shape: Shape) -> None:
        """Refuse a request that is not too large, but excludes the workers that could hold it."""
        excluded = {
            x.name for x in self.roster.matching(shape.on) if x.traits.is_among(shape.not_on)
        }
        sites = [x for x in self.sites.matching(shape.on) if not x.traits.is_among(shape.not_on)]
        offers = [offer for offer in self._offers(shape, sites) if offer[0] not in excluded]
        if excluded and (not offers or shortfall_of(shape, offers, fit.Providers())):
            raise RefusalError(refusals.TooManyExcluded(sorted(excluded)))

    def shortfall(self, shape: Shape, with_sites: bool) -> fit.Shortfall | None:
        """What the workers lack, and the sites too if they count. None if there are none."""
        if not (self.roster.workers or (with_sites and self.sites.by_name)):
            return None
        sites = self.sites.matching(shape.on) if with_sites else []
        if shape.on and not sites and not any(self.roster.matching(shape.on)):
            return fit.UnknownTarget(shape.on, self.known_names())
        providers = fit.Providers(sites_too=bool(sites), only_targets=bool(shape.on))
        shortfall = shortfall_of(shape, self._offers(shape, sites), providers)
        if isinstance(shortfall, fit.NoneHasEnough) and shortfall.kind == "gpus":
            for worker in self.roster.matching(shape.on):
                if errors := worker.gpu_problems.errors:
                    return fit.GpusMissing(
                        shortfall.needed, shortfall.each_gpu, worker.name, errors
                    )
            offered = self._kinds_of_gpu(shape, sites)
            if offered and not shortfall.most and shortfall.each_gpu != ANY_WHOLE_GPU:
                return fit.NoSuchGpu(shortfall.needed, shortfall.each_gpu, offered, providers)
        return shortfall

    def known_names(self) -> fit.KnownNames:
        workers, sites = self.roster.by_name, self.sites.by_name
        traits = [*(x.traits for x in workers.values()), *(x.traits for x in sites.values())]
        labels = {name for each in traits for name in each.names}.difference(workers, sites)
        return fit.KnownNames(workers=sorted(workers), sites=sorted(sites), labels=sorted(labels))

    def why_nowhere(
        self, shape: Shape, among: Iterable[WorkerTimeline] | None = None, span: float = 0.0
    ) -> fit.Nowhere:
        """For a request that too few workers take. `span` is for how long it needs one."""
        if not self.roster.workers:
            return fit.NoWorkers()
        timelines = self.calendar.timelines.values() if among is None else among
        return fit.WorkersExcluded(
            shape.fewest_workers > 1, self.exclusions(shape, timelines, span)
        )

    def exclusions(
        self, shape: Shape, among: Iterable[WorkerTimeline], span: float
    ) -> fit.Exclusions | None:
        """The workers that a request allows and that are large enough, but that are barred."""
        workers: dict[fit.Barrier, list[str]] = {}
        for timeline in among:
            if is_large_enough(shape, timeline) and (why := self._barrier(shape, timeline, span)):
                workers.setdefault(why, []).append(timeline.name)
        if not workers:
            return None
        return fit.Exclusions(workers, any(sandbox_would_help(shape, why) for why in workers))

    def _offers(self, shape: Shape, sites: list[SiteStatus]) -> Iterator[NamedOffer]:
        """Where nodes are counted, a pilot must not count both as a worker and as its site's."""
        pilots = {pilot.id for site in sites for pilot in self.pilots.at(site.name)}
        each_gpu = shape.nodes[0][0].each_gpu
        for worker in self.roster.matching(shape.on):
            if worker.profile.pilot not in pilots or shape.count == 1:
                yield worker.name, worker.profile.offer.room(each_gpu)
        for site in sites:
            for offer in site.offers(each_gpu):
                yield site.name, offer

    def _kinds_of_gpu(self, shape: Shape, sites: list[SiteStatus]) -> list[GpuSpec]:
        offers = [worker.profile.offer for worker in self.roster.matching(shape.on)]
        offers += (granted.offer for site in sites for granted in site.granted.values())
        return [*dict.fromkeys(offer.spec_of(gpu) for offer in offers for gpu in offer.gpus)]

    def _barrier(self, shape: Shape, timeline: WorkerTimeline, span: float) -> fit.Barrier | None:
        worker, traits = self.roster[timeline.worker], timeline.traits
        if barrier := traits.barrier(shape):
            return barrier
        if worker.away_since is not None:
            return fit.TakesNoWork(WorkerState.AWAY)
        if worker.awaits and worker.state is WorkerState.READY and not timeline.booked:
            return fit.AwaitsOtherWorkers()
        if not worker.ready or (traits.closed and not timeline.booked):
            return fit.TakesNoWork(worker.state)
        if not traits.suits(shape):
            return fit.FolderUnprobed()
        if not packing.most_nodes(shape, timeline, timeline.capacity):
            return fit.GpusUsedByHand(worker.holders_of(worker.gpu_holders))
        if traits.until < self.clock.now + span:
            return fit.LifetimeTooShort(has_time_limit=span < inf)
        return None


def shortfall_of(
    shape: Shape, offers: Iterable[NamedOffer], providers: fit.Providers
) -> fit.Shortfall | None:
    """Why these offers, of which there is at least one, cannot hold a request's nodes."""
    needs, count = shape.nodes[0]
    wanted = needs.amounts()
    seen = []
    found = 0
    for name, offer in offers:
        slots = min(offer.get(kind, 0) // amount for kind, amount in wanted.items())
        found += slots if shape.stacks else min(slots, 1)
        if found >= count:
            return None
        seen.append((name, offer))
    if found:
        return fit.TooFewNodes(nodes=count, needs=wanted, found=found, each_gpu=needs.each_gpu)
    for kind, amount in wanted.items():
        most, name = max((offer.get(kind, 0), name) for name, offer in seen)
        if most < amount:
            return fit.NoneHasEnough(
                kind=kind,
                needed=amount,
                most=most,
                largest=name,
                providers=providers,
                each_gpu=needs.each_gpu,
            )
    return fit.NoneHasAll(wanted, providers, needs.each_gpu)


def room_in(node: BookedNode, roster: Roster, each_gpu: GpuNeeds) -> dict[str, int]:
    """While a node's worker is gone, its GPUs are taken to be of whatever kind is asked for."""
    if worker := roster.by_name.get(node.worker):
        spec_of = worker.profile.offer.spec_of
        gpus = each_gpu.count_in((spec_of(gpu.device), gpu.amount) for gpu in node.devices)
    else:
        gpus = sum(gpu.amount // each_gpu.share for gpu in node.devices)
    return node.needs.amounts() | {"gpus": gpus}


def sandbox_would_help(shape: Shape, obstacle: object) -> bool:
    return isinstance(obstacle, fit.LacksFolder) and obstacle.is_servers and not shape.portable


def is_large_enough(shape: Shape, timeline: WorkerTimeline) -> bool:
    """Whether a request allows a worker, and would fit there if no GPU were used by hand."""
    if shape.on and not timeline.traits.is_among(shape.on):
        return False
    whole = Layout.of(timeline.layout.offer)
    return any(whole.slots(timeline.capacity, needs) for needs, _ in shape.nodes)
