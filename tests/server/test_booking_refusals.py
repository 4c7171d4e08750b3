"""The refusals of the web page's booking form: its own words, the field, and what it offers."""

from math import inf

import pytest

from headway.core.reasons import base, fit, obstacles, refusals
from headway.model.gpus import GpuSpec
from headway.model.sentences import plain_text
from headway.model.views import instant
from headway.model.wording import wording
from headway.server.views.booking_refusals import Offer, Restart, form_refusal
from tests.cluster import refusal
from tests.core.expected import JOB_1, held

NEEDS_FORCE = obstacles.NeedsForce([obstacles.Victim(7, 2, "ann", 90)])
ENDING = obstacles.LifetimeEnds("w1", 30)
HELD = held("gpus", obstacles.Holding(JOB_1, 1, inf, "u"), start=0, end=100)
CHOSEN = fit.Providers(only_targets=True)
BARRIERS = {fit.LifetimeTooShort(True): ["w1"], fit.TakesNoGuests(): ["w2"]}


@pytest.mark.parametrize(
    ("reason", "field"),
    [
        (refusals.TimeHasPassed("start", 1), "from"),
        (refusals.BookingHasBegun(1), "from"),
        (refusals.EndsBeforeStart(2, 1), "until"),
        (refusals.EndHasPassed(1, 1), "until"),
        (refusals.BookingTooLong(100), "until"),
        (refusals.TooFarAhead("ann", 100, 100), "until"),
        (refusals.TooLarge(fit.NoneHasEnough("memory", 2, 1, "w1", CHOSEN), True), "memory"),
        (refusals.TooLarge(fit.NoneHasAll({"cpus": 2, "gpus": 1}, CHOSEN), True), None),
        (refusals.TooLarge(fit.UnknownTarget(("x",), fit.KnownNames([], [], [])), True), "worker"),
        (refusals.JobCannotFollow(1, 1), "worker"),
        (refusals.UnknownGpuId("w1", "9", ("0",)), "gpus"),
        (refusals.GpuWillNotDo("w1", "0", GpuSpec()), "gpus"),
        (refusals.WrongNumberOfGpuIds(1, 2, 1), "gpus"),
        (refusals.WrongNumberOfGpuIds(1, 2, 2), "gpus"),
        (refusals.GpuIdsNeedOneWorker(["w1", "w2"]), None),
        (refusals.NoSuchBooking(1), None),
        (refusals.BookingIsOver(1), None),
        (refusals.BookedWorkerTakesNoMore(1), None),
        (refusals.BookingAtRisk(1, base.NoRoomLeft()), None),
        (refusals.BookingHoldsDeadline(1, 2, 100, NEEDS_FORCE), None),
        (refusals.BookingHoldsDeadline(1, 2, 100, None), None),
        (refusals.OverAllowance("ann", "gpus", 10, 5, 6), None),
        (
            refusals.NoWorkerToPromise(
                "booking", fit.WorkersExcluded(False, fit.Exclusions(BARRIERS, True))
            ),
            None,
        ),
        (refusals.CannotBook(NEEDS_FORCE, 50, 60, obstacles.Vacancy(["w2"], ("1",))), None),
        (refusals.CannotBook(HELD, None), None),
        (refusals.CannotExtend(ENDING, refusals.OtherPlace(["w2"], 10, 20)), None),
        (refusals.CannotExtend(ENDING, refusals.OtherPlace(["w2"], 10, 20, rebooks=1)), None),
    ],
)
def test_no_refusal_names_an_option_or_a_command(reason, field):
    with wording(for_page=True):
        shown = form_refusal(reason, 0, 100)

    sentence = plain_text(shown.parts)
    assert "--" not in sentence
    assert "`" not in sentence
    assert shown.field == field


def test_a_later_start_keeps_the_length_and_another_worker_keeps_the_times(cluster):
    cluster.add_worker()
    cluster.add_worker()
    cluster.book(start=600, end=1200, on=("w1",))

    shown = form_refusal(refusal(cluster.book, start=900, end=1000, on=("w1",)), 900, 1000)

    assert shown.offers == [Offer(start=instant(1200), end=instant(1300)), Offer(worker="w2")]
    assert shown.restarts == []


@pytest.mark.parametrize(
    "reason",
    [
        refusals.CannotBook(NEEDS_FORCE, None),
        refusals.CannotExtend(NEEDS_FORCE),
        refusals.BookingHoldsDeadline(1, 2, 100, NEEDS_FORCE),
    ],
)
def test_the_tasks_that_force_would_restart_are_listed(reason):
    assert form_refusal(reason, 0, 100).restarts == [Restart((7, 2), "task 7.2", "ann", "1m30s")]
