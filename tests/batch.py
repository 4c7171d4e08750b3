"""Sites for the cluster in memory. They stand in for batch systems and the pilot reconciler."""

from math import inf

from headway.core import events
from headway.model.sites import Credential, Phase, Site, Validity
from tests.cluster import GB


class Sites:
    """A pilot starts once it has been in its queue for `queue_seconds`."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.queue_seconds = 5
        self.refusal = lambda pilot: None
        """The phase in which a pilot ends without ever having been queued, if it does."""
        self.grant = {}
        """What workers have in place of what was asked for."""
        self.queued, self.workers = {}, {}

    def apply(self, name="campus", credentials="", expires=None, **terms):
        """`credentials` are letters, and `expires` has times for some of them."""
        terms = {
            "kind": "slurm",
            "cpus": 1,
            "gpus": 0,
            "lifetime": 1800.0,
            "idle_timeout": 60.0,
        } | terms
        site = Site(name, credentials=tuple(map(Credential, credentials)), **terms)
        validity = {x: Validity((expires or {}).get(x)) for x in credentials}
        return self.cluster.ask(events.ApplySites([(site, validity)]))

    @property
    def live(self):
        return self.cluster.reader.pilots(over=0)

    @property
    def all(self):
        return self.cluster.reader.pilots(over=None)

    def state(self, name="campus"):
        return self.cluster.queries.sites[name].health(self.cluster.wall_time).state

    def run_for(self, seconds):
        for _ in range(seconds):
            for pilot in self.live:
                self._see_to(pilot)
            self.cluster.run_for(1)

    def lose(self, pilot):
        """Without a word, as when a node fails and the batch system forgets its job."""
        self.queued[pilot.id] = None
        if (worker := self.workers.get(pilot.id)) in self.cluster.workers:
            worker.kill()

    def tell(self, pilot, phase, detail=""):
        self.cluster.post([events.PilotObserved(pilot.id, phase, str(pilot.id), detail)])

    def _see_to(self, pilot):
        cluster, worker = self.cluster, self.workers.get(pilot.id)
        since = self.queued.setdefault(pilot.id, cluster.now)
        exited = worker and worker.router.leaving and worker.router.idle
        if not pilot.batch_id and (phase := self.refusal(pilot)):
            cluster.post([events.PilotObserved(pilot.id, phase, detail="sbatch failed: no.")])
        elif since is None or exited or (pilot.fate and not worker):
            self.lose(pilot)
            self.tell(pilot, Phase.GONE, "Its site no longer knows it.")
        elif cluster.now < since + self.queue_seconds and not worker:
            self.tell(pilot, Phase.QUEUED, "Slurm says PENDING (Priority).")
        elif not worker:
            self.tell(pilot, Phase.RUNNING)
            self.workers[pilot.id] = self._start(pilot)

    def _start(self, pilot):
        site = pilot.site
        traits = {"joined": True, "pilot": pilot.id, "owner": pilot.user, "labels": (site.name,)}
        traits |= {"idle_timeout": site.idle_timeout, "no_shared_fs": not site.shared_fs}
        offer = {"cpus": site.cpus or 8, "memory": site.memory or 16 * GB, "gpus": site.gpus or 0}
        terms = {"name": pilot.name, "lifetime": site.lifetime or inf, "traits": traits}
        return self.cluster.add_worker(**offer | terms | self.grant)


def limit_of(count, sites, shared=False):
    """A site that takes so many jobs under each credential, or under all together."""

    def refusal(pilot):
        held = [x for x in sites.live if shared or x.credential == pilot.credential]
        is_full = sum(x.id < pilot.id and x.site == pilot.site for x in held) >= count
        return Phase.FULL if is_full and pilot.site.name == "campus" else None

    return refusal


def refuse_login(cluster, pilot):
    cluster.post([events.LoginRefused(pilot.site.name, pilot.login, "Permission denied.")])
    cluster.run_for(0)
