from collections import Counter

import pytest

from headway.core import events
from headway.core.pilots.credentials import CREDENTIAL_POLICIES, Choice
from headway.core.reasons import base, fit, notices, refusals
from headway.core.reasons import sites as reasons
from headway.model.sites import Phase, Validity
from tests.batch import Sites, limit_of, refuse_login
from tests.cluster import FOLDER, GB, refusal

MINUTE = 60


@pytest.fixture
def sites(cluster):
    return Sites(cluster)


def states(pilots):
    return [pilot.state for pilot in pilots]


def unfit(obstacle, sandbox_would_help=False):
    return reasons.PilotsUnfit("campus", obstacle, sandbox_would_help)


def test_pilots_come_in_steps_for_what_waits_and_leave_when_idle(cluster, sites):
    sites.apply(max_pilots=100, cpus=4)
    job = cluster.submit(tasks=38, run=100)

    counts = [sites.run_for(3) or len(sites.live) for _ in range(5)]
    assert counts == [2, 4, 8, 10, 10]
    assert job.warnings == []

    sites.run_for(3 * MINUTE)
    assert (job.state, Counter(states(sites.all))) == ("succeeded", {"ended": 10})
    assert sites.all[0].reason == reasons.IdleTooLong(MINUTE)


def test_pilots_come_for_the_rows_that_they_could_run(cluster, sites):
    sites.apply(max_pilots=100, cpus=4)
    cluster.add_worker(cpus=8)
    cluster.submit(cpus=8, run=10_000)
    rows = [{"cpus": cpus} for cpus in (8, 8, 8, 4, 3, 1)]
    job = cluster.submit(tasks=6, rows=rows, run=1000, max_parallel=3)

    sites.run_for(MINUTE)

    assert (len(sites.all), job.counts) == (2, {"waiting": 3, "running": 3})


def test_a_task_that_ran_out_of_memory_gets_a_pilot_with_more(cluster, sites):
    sites.apply(memory=64 * GB)
    cluster.add_worker(memory=8 * GB)
    job = cluster.submit(memory=8 * GB, max_memory=64 * GB, uses=9 * GB, run=5)

    sites.run_for(2 * MINUTE)

    assert (job.state, [x.needs.memory for x in job.attempts]) == ("succeeded", [8 * GB, 16 * GB])


def test_each_exclusive_task_asks_for_a_pilot_of_its_own(cluster, sites):
    sites.apply(max_pilots=100, cpus=4)
    cluster.submit(run=1000)
    job = cluster.submit(tasks=3, run=1000, exclusive=True)

    sites.run_for(MINUTE)

    assert (len(sites.all), job.counts) == (4, {"running": 3})


def test_no_pilot_is_sent_to_a_site_that_a_job_excludes(cluster, sites):
    sites.apply()
    cluster.add_worker()
    job = cluster.submit(tasks=9, not_on=("campus",))

    sites.run_for(MINUTE)

    assert (sites.all, job.why().prospects) == ([], [unfit(fit.Excluded())])


def test_only_what_our_own_workers_cannot_soon_do_asks_for_pilots(cluster, sites):
    cluster.add_worker(cpus=2)
    sites.apply(max_pilots=100)

    short = cluster.submit(tasks=300, run=0.1)
    sites.run_for(20)
    assert (short.state, sites.all) == ("succeeded", [])

    first = cluster.submit(tasks=9, max_parallel=5, run=1000)
    cluster.submit(tasks=9, after=[first])
    cluster.submit(tasks=9, not_before=5000)
    sites.run_for(MINUTE)
    assert len(sites.all) == 3


@pytest.mark.parametrize(
    ("terms", "why"),
    [
        ({"time": 3600}, unfit(reasons.PilotsTooBrief(1800, 1740, 3600, has_time_limit=True))),
        ({"no_rerun": True}, unfit(reasons.PilotsTooBrief(1800, 1740, None, has_time_limit=False))),
        ({"folders": (FOLDER,)}, unfit(fit.LacksFolder(FOLDER), sandbox_would_help=True)),
    ],
)
def test_no_pilot_is_sent_for_a_task_that_none_could_run(cluster, sites, terms, why):
    sites.apply(shared_fs=False)
    job = cluster.submit(**terms)

    sites.run_for(MINUTE)

    assert sites.all == []
    assert job.why().prospects == [why]
    assert job.warnings == [notices.NoSiteCanRunIt(exclusions=None, prospects=[why])]


def test_what_neither_a_worker_nor_a_site_could_hold_is_refused(cluster, sites):
    cluster.add_worker(cpus=2)
    sites.apply(cpus=8, max_pilots=2)

    reason = refusal(cluster.submit, cpus=9)
    assert reason.shortfall == fit.NoneHasEnough(
        "cpus", needed=9, most=8, largest="campus", providers=fit.Providers(sites_too=True)
    )
    reason = refusal(cluster.submit, cpus=4, nodes=3)
    assert reason.shortfall == fit.TooFewNodes(3, {"cpus": 4}, found=2)
    reason = refusal(cluster.submit, on=("elsewhere",))
    assert reason.shortfall.known == fit.KnownNames(workers=["w1"], sites=["campus"], labels=[])
    job = cluster.submit(cpus=8, run=1, on=("campus",))
    sites.run_for(10)
    assert job.state == "succeeded"


def test_short_rows_do_not_keep_a_jobs_other_rows_from_asking_for_pilots(cluster, sites):
    cluster.add_worker()
    sites.apply(gpus=1, max_pilots=100)
    rows = [{}] + [{"gpus": 1}] * 5
    job = cluster.submit(tasks=6, rows=rows, run=lambda index, _: 0.1 if index == 1 else 1000)

    sites.run_for(MINUTE)

    assert (job.counts, len(sites.all)) == ({"succeeded": 1, "running": 5}, 5)


def test_each_site_is_asked_only_for_what_it_could_run(cluster, sites):
    sites.apply("small")
    sites.apply("gpu", gpus=1)
    cluster.submit(gpus=1, tasks=2), cluster.submit(tasks=3)

    sites.run_for(MINUTE)

    assert Counter(pilot.site.name for pilot in sites.all) == {"gpu": 2, "small": 3}


def test_a_task_never_starts_where_it_could_not_finish(cluster, sites):
    sites.apply(max_pilots=1, idle_timeout=900.0)
    job = cluster.submit(tasks=2, time=20 * MINUTE, run=15 * MINUTE)

    sites.run_for(31 * MINUTE)

    assert [(x.worker, x.outcome.succeeded) for x in job.attempts] == [
        ("campus-1", True),
        ("campus-2", True),
    ]
    assert sites.all[0].reason == reasons.MadeWay()


def test_a_task_that_outlasts_a_pilot_spends_no_retry_and_gets_no_other(cluster, sites):
    sites.apply(lifetime=300.0)
    job = cluster.submit(run=1000)

    sites.run_for(15 * MINUTE)

    assert (job.state, states(sites.all)) == ("waiting", ["ended"])
    assert job.why().prospects == [unfit(reasons.PilotsOutlasted(lifetime=300))]


def test_a_task_that_checkpoints_goes_from_pilot_to_pilot(cluster, sites):
    sites.apply(lifetime=300.0)
    job = cluster.submit(run=700, time=800, preempt="checkpoint")

    sites.run_for(15 * MINUTE)

    assert (job.state, len(sites.all)) == ("succeeded", 3)


@pytest.mark.parametrize(
    ("grant", "terms"),
    [({"memory": GB}, {"memory": 2 * GB}), ({"lifetime": 600}, {"time": 900})],
)
def test_a_site_that_grants_less_than_a_task_needs_is_not_asked_again(cluster, sites, grant, terms):
    sites.grant = grant
    sites.apply()
    job = cluster.submit(**terms)

    sites.run_for(10 * MINUTE)

    assert len(sites.all) == 1
    assert [(type(x), x.site) for x in job.why().prospects] == [(reasons.PilotsUnfit, "campus")]


def test_a_folder_that_one_pilot_lacks_brings_no_more(cluster, sites):
    sites.apply()
    job = cluster.submit(folders=(FOLDER,))
    sites.run_for(10)

    sites.workers[1].shares(FOLDER, False)
    sites.run_for(5 * MINUTE)

    assert states(sites.all) == ["ended"]
    assert job.why().prospects == [unfit(fit.LacksFolder(FOLDER), sandbox_would_help=True)]


def test_the_first_node_of_a_task_waits_for_the_second(cluster, sites):
    sites.apply()
    job = cluster.submit(nodes=2, run=10)
    sites.queued[2] = 5 * MINUTE

    sites.run_for(6 * MINUTE)

    assert (job.state, len(sites.all)) == ("succeeded", 2)


def test_a_deadline_rests_only_on_workers_and_at_risk_gets_pilots_first(cluster, sites):
    sites.apply(max_pilots=0)
    reason = refusal(cluster.submit, time=60, deadline=3000)
    assert reason == refusals.NoWorkerToPromise("deadline", fit.NoWorkers())
    worker = cluster.join("own")
    urgent = cluster.submit(time=600, run=500, deadline=1000, user="late")
    cluster.submit(tasks=50, time=10, priority=9)
    worker.kill()
    sites.run_for(20)
    assert urgent.promise == "at_risk"

    sites.apply(max_pilots=1, credentials="ab", credential_policy="per-user")
    sites.run_for(10 * MINUTE)

    assert sites.all[0].story[0][1] == reasons.JobWaits(urgent.id, deadline_at_risk=True)
    assert urgent.promise == "met"


def test_a_pilot_that_is_forgotten_frees_its_place_and_its_task_spends_no_retry(cluster, sites):
    sites.apply(max_pilots=1)
    job = cluster.submit(run=100)
    sites.run_for(2)
    sites.lose(sites.live[0])
    sites.run_for(80)
    sites.lose(sites.live[0])

    sites.run_for(4 * MINUTE)

    assert (job.state, states(sites.all)) == ("succeeded", ["failed", "ended", "ended"])


def test_a_worker_that_lives_keeps_its_pilot_whatever_the_site_says(cluster, sites):
    sites.apply()
    cluster.submit()
    sites.run_for(10)

    sites.tell(sites.live[0], Phase.GONE)
    sites.run_for(10)

    assert states(sites.all) == ["running"]


def test_a_pilot_that_runs_and_never_joins_is_removed(cluster, sites):
    sites.apply()
    cluster.submit()
    cluster.run_for(1)
    sites.tell(sites.live[0], Phase.RUNNING)

    cluster.run_for(11 * MINUTE)

    assert (sites.all[0].fate, sites.all[0].state) == ("failed", "leaving")


def test_failures_back_off_and_then_suspend_until_a_pilot_joins(cluster, sites):
    sites.refusal = lambda _: Phase.GONE
    sites.apply()
    job = cluster.submit(tasks=9)
    sites.run_for(10)
    assert sites.state() == "backing_off"

    sites.run_for(10 * MINUTE)
    cluster.restart_server()
    assert [round(pilot.asked) for pilot in sites.all] == [0, 0, 4, 11, 24, 49]
    health = reasons.SiteHealth("suspended", base.Quoted("sbatch failed: no."))
    assert job.why().prospects == [reasons.SiteInTrouble("campus", health)]

    sites.refusal = lambda _: None
    cluster.ask(events.CheckSite("campus"))
    sites.run_for(30)
    assert (sites.state(), job.counts["running"]) == ("ready", 4)
    assert "campus-7" not in {attempt.worker for attempt in job.attempts}


def test_an_outage_suspends_nothing(cluster, sites):
    sites.refusal = lambda _: Phase.UNREACHABLE
    sites.apply()
    job = cluster.submit(run=1)
    sites.run_for(20 * MINUTE)
    assert (sites.state(), len(sites.all)) == ("unreachable", 10)

    sites.refusal = lambda _: None
    sites.run_for(6 * MINUTE)

    assert (job.state, sites.state()) == ("succeeded", "ready")


def test_one_bad_host_or_credential_keeps_no_other_from_use(cluster, sites):
    sites.refusal = lambda x: (
        Phase.GONE if x.gateway == "down" or x.credential.name == "a" else None
    )
    terms = {"credentials": "ab", "credential_policy": "all", "cpus": None, "lifetime": None}
    sites.apply(kind="ssh", hosts=("down", "x", "y"), max_pilots=3, **terms)
    job = cluster.submit(tasks=99)

    sites.run_for(3 * MINUTE)

    assert sorted((x.gateway, x.credential.name) for x in sites.live) == [("x", "b"), ("y", "b")]
    assert (sites.state(), job.counts["running"]) == ("ready", 16)


def test_a_slow_queue_lets_the_next_site_be_asked_and_what_is_not_needed_is_withdrawn(
    cluster, sites
):
    sites.apply("slow"), sites.apply("quick")
    job = cluster.submit(run=10)
    sites.queued[1] = 1e9

    sites.run_for(4 * MINUTE)
    pending = base.Quoted("Slurm says PENDING (Priority).")
    assert reasons.PilotsComing("slow", 1, "queued", pending) in job.why().prospects
    sites.run_for(4 * MINUTE)

    assert [(x.site.name, x.state) for x in sites.all] == [
        ("slow", "cancelled"),
        ("quick", "ended"),
    ]


def test_under_all_pilots_are_spread_evenly(cluster, sites):
    sites.apply(credentials="abc", credential_policy="all", max_pilots=6)
    cluster.submit(tasks=99)

    sites.run_for(30)

    assert Counter(pilot.credential.name for pilot in sites.live) == dict.fromkeys("abc", 2)


def test_a_credential_that_would_expire_is_skipped_with_a_warning(cluster, sites):
    sites.queue_seconds = 500
    (warning,) = sites.apply(credentials="abc", expires={"a": 1000, "b": 2000}).warnings
    job = cluster.submit()

    sites.run_for(300)
    expires = reasons.CredentialExpires("a", has_expired=False)
    assert warning == notices.CredentialSkipped(expires, site="campus")
    assert [(x.credential.name, x.state) for x in sites.all] == [
        ("b", "cancelled"),
        ("c", "queued"),
    ]

    cluster.post(
        [events.CredentialsChecked("campus", dict.fromkeys("abc", Validity(problem="it is gone")))]
    )
    cluster.run_for(0)
    problems = tuple(reasons.CredentialUnreadable(name, "it is gone") for name in "abc")
    health = reasons.SiteHealth("no_credential", reasons.NoValidCredential(problems))
    assert job.why().prospects == [reasons.SiteInTrouble("campus", health)]


def test_a_pilot_without_a_lifetime_takes_no_task_with_an_expired_credential(cluster, sites):
    sites.apply(credentials="ab", expires={"a": 300}, lifetime=None, max_pilots=1)
    job = cluster.submit(tasks=20, run=20)

    sites.run_for(8 * MINUTE)

    assert [pilot.credential.name for pilot in sites.all] == ["a", "b"]
    assert max(x.started for x in job.attempts if x.worker == "campus-1") < 240
    assert (job.state, len(job.attempts)) == ("succeeded", 20)


def test_a_site_that_answers_again_is_ready(cluster, sites):
    sites.refusal = lambda _: Phase.UNREACHABLE
    sites.apply()
    cluster.submit()
    sites.run_for(30)

    cluster.post([events.GatewayPolled("campus", "", None)])
    cluster.run_for(0)

    assert sites.state() == "ready"


def test_a_user_beyond_the_pool_is_told_and_gets_the_first_credential_that_is_free(cluster, sites):
    sites.apply(credentials="ab", credential_policy="per-user", idle_timeout=900.0, cpus=4)
    jobs = {x: cluster.submit(user=x, run=run) for x, run in (("ann", 60), ("bob", 999), ("cy", 9))}
    sites.run_for(30)
    assert jobs["cy"].why().prospects == [reasons.AwaitsCredential("campus", "cy", ["ann", "bob"])]
    reason = refusal(cluster.book, user="cy", start=100, end=200)
    assert isinstance(reason, refusals.NoWorkerToPromise)

    cluster.restart_server()
    sites.run_for(MINUTE)

    assert [(x.user, x.credential.name) for x in sites.all] == [
        ("ann", "a"),
        ("bob", "b"),
        ("cy", "a"),
    ]
    assert [job.attempts[0].worker for job in jobs.values()] == ["campus-1", "campus-2", "campus-3"]


def test_under_per_user_a_flood_gives_up_a_pilot_to_a_user_who_has_none(cluster, sites):
    sites.apply(credentials="ab", credential_policy="per-user", max_pilots=2, lifetime=1e6)
    flood = cluster.submit(user="ann", tasks=999, run=40)
    sites.run_for(20)
    single = cluster.submit(user="bob", run=1)

    sites.run_for(MINUTE)

    assert single.state == "succeeded"
    assert max(flood.runs.values()) == 1


def test_a_policy_of_ones_own_that_fails_suspends_its_site_and_nothing_else(cluster, sites):
    cluster.use(credentials={"own": lambda now: Choice({"z": None}, {})} | CREDENTIAL_POLICIES)
    sites.apply("bad", credentials="a", credential_policy="own"), sites.apply("good")
    job = cluster.submit()
    sites.run_for(2)

    failure = reasons.PolicyFailed("own", "ValueError: 'z' is not a valid credential")
    assert (
        reasons.SiteInTrouble("bad", reasons.SiteHealth("suspended", failure))
        in job.why().prospects
    )
    assert [pilot.site.name for pilot in sites.live] == ["good"]


def test_new_terms_replace_queued_pilots_and_spare_running_tasks(cluster, sites):
    sites.apply(max_pilots=2)
    job = cluster.submit(tasks=3, run=100)
    sites.queued[2] = 1e9
    sites.run_for(10)
    sites.apply(max_pilots=2, credentials="")
    assert states(sites.all) == ["running", "queued"]

    sites.apply(max_pilots=2, cpus=2)
    sites.run_for(110)

    assert states(sites.all) == ["ended", "cancelled", "running"]
    assert (job.state, max(job.runs.values())) == ("succeeded", 1)


@pytest.mark.parametrize("order", [events.RemoveSite("campus"), events.Shutdown(force=True)])
def test_none_is_left_behind(cluster, sites, order):
    sites.apply()
    job = cluster.submit(tasks=2)
    sites.queued[2] = 1e9
    sites.run_for(10)

    cluster.ask(order)
    sites.run_for(10)

    assert (states(sites.all), job.state) == (["cancelled"] * 2, "waiting")


def test_a_worker_whose_pilot_was_given_up_is_turned_away(cluster):
    worker = cluster.join("campus-9", pilot=9)

    assert worker.was_dismissed_for(reasons.PilotUnwanted(9))
    assert not cluster.queries.workers


def test_a_site_at_its_submit_limit_is_full_until_a_pilot_ends(cluster, sites):
    sites.refusal = limit_of(1, sites)
    sites.apply()
    job = cluster.submit(tasks=9, run=10_000)
    sites.run_for(20 * MINUTE)
    cluster.restart_server()
    sites.run_for(5)

    health = reasons.SiteHealth("full", reasons.SubmitLimit("sbatch failed: no."))
    assert job.why().prospects == [reasons.SiteInTrouble("campus", health)]
    assert [(x.id, x.state) for x in sites.all] == [(1, "running"), (8, "cancelled")]

    sites.lose(sites.live[0])
    sites.run_for(10)
    assert ([(x.id, x.state) for x in sites.live], sites.state()) == ([(9, "running")], "full")
    assert sites.all[-1].id == 9


def test_a_site_that_other_jobs_have_filled_is_tried_again(cluster, sites):
    sites.refusal = limit_of(0, sites)
    sites.apply()
    job = cluster.submit(tasks=4, run=10_000)
    sites.run_for(60 * MINUTE)
    assert (sites.state(), states(sites.all)) == ("full", ["cancelled"])

    sites.refusal = lambda _: None
    sites.run_for(6 * MINUTE)

    assert (sites.state(), job.counts) == ("ready", {"running": 4})


def test_the_next_site_is_asked_while_one_is_full(cluster, sites):
    sites.refusal = limit_of(1, sites)
    sites.apply(), sites.apply("cloud")
    cluster.submit(tasks=3, run=1000)

    sites.run_for(20)

    assert Counter(pilot.site.name for pilot in sites.live) == {"campus": 1, "cloud": 2}


def test_one_credentials_limit_is_not_anothers(cluster, sites):
    sites.refusal = limit_of(2, sites)
    sites.apply(credentials="ab", credential_policy="per-user", max_pilots=9)
    flood = cluster.submit(user="ann", tasks=9, run=1000)
    sites.run_for(20)
    single = cluster.submit(user="bob", run=1000)
    sites.run_for(15)

    assert (flood.counts["running"], single.state, sites.state()) == (2, "running", "ready")
    assert [prospect.health.state for prospect in flood.why().prospects] == ["full"]


def test_a_limit_that_credentials_share_is_tried_again_when_any_pilot_ends(cluster, sites):
    sites.refusal = limit_of(1, sites, shared=True)
    sites.apply(credentials="ab", credential_policy="per-user", idle_timeout=5.0)
    cluster.submit(user="ann", run=8 * MINUTE)
    second = cluster.submit(user="bob", run=1)

    sites.run_for(9 * MINUTE)

    assert second.state == "succeeded"


def test_an_idle_pilot_that_is_of_no_use_makes_way_at_a_full_site(cluster, sites):
    sites.refusal = limit_of(1, sites)
    sites.apply(idle_timeout=900.0)
    job = cluster.submit(tasks=2, time=20 * MINUTE, run=15 * MINUTE)

    sites.run_for(16 * MINUTE)

    assert job.counts == {"succeeded": 1, "running": 1}


@pytest.mark.parametrize("resume_by", ["apply", "check"])
def test_a_refused_login_brings_no_pilot_until_someone_asks(cluster, sites, resume_by):
    terms = {"login": "gate", "credentials": "ab", "credential_policy": "all", "lifetime": 1e5}
    sites.apply(**terms)
    cluster.submit(run=1e4)
    sites.run_for(10)
    refuse_login(cluster, sites.live[0])
    job = cluster.submit(run=1)
    cluster.restart_server()
    sites.run_for(40 * MINUTE)

    refused = reasons.RefusedLogin("campus", "Permission denied.")
    health = reasons.SiteHealth("login_refused", refused)
    assert job.why().prospects == [reasons.SiteInTrouble("campus", health)]
    assert [(x.state, x.refusal) for x in sites.all] == [("running", refused)]

    sites.apply(**terms) if resume_by == "apply" else cluster.ask(events.CheckSite("campus"))
    sites.run_for(20)
    assert (job.state, sites.state(), sites.live[0].refusal) == ("succeeded", "ready", None)


def test_a_host_that_refuses_the_login_keeps_no_other_from_use_and_is_the_one_checked(
    cluster, sites
):
    sites.apply(kind="ssh", hosts=("x", "y"), cpus=None, lifetime=None)
    cluster.submit(tasks=99)
    cluster.run_for(1)
    (pilot,) = (x for x in sites.live if x.gateway == "y")
    refuse_login(cluster, pilot)
    cluster.post([events.PilotObserved(pilot.id, Phase.UNSENT)])
    cluster.run_for(0)
    sites.run_for(MINUTE)

    assert [(x.gateway, x.state) for x in sites.all] == [("x", "running"), ("y", "failed")]
    assert sites.state() == "ready"
    cluster.ask(events.CheckSite("campus"))
    assert sites.live[-1].gateway == "y"


def test_a_released_pilot_keeps_its_place_until_its_site_says_that_it_is_gone(cluster, sites):
    sites.apply(max_pilots=1)
    cluster.submit()
    sites.run_for(3)
    cluster.ask(events.CancelPilot(1, reasons.CancelledOnRequest()))

    sites.tell(sites.live[0], Phase.RELEASED)
    cluster.run_for(MINUTE)

    assert [(x.state, x.is_released) for x in sites.all] == [("leaving", True)]


def test_a_released_pilot_that_is_still_queued_is_waited_for_again(cluster, sites):
    sites.apply()
    cluster.submit()
    sites.run_for(3)
    cluster.ask(events.CancelPilot(1, reasons.CancelledOnRequest()))

    for phase in (Phase.RELEASED, Phase.QUEUED):
        sites.tell(sites.live[0], phase)
        cluster.run_for(1)

    assert (sites.live[0].state, sites.live[0].is_released) == ("leaving", False)


def test_a_new_poll_disturbs_no_pilot(cluster, sites):
    sites.apply()
    cluster.submit(run=1000)
    sites.run_for(3)

    sites.apply(poll=60.0)

    assert states(sites.all) == ["queued"]
