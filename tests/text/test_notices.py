"""The sentences of warnings about requests that were accepted."""

import pytest

from headway import text
from headway.core.reasons import fit, notices, sites
from headway.core.reasons.obstacles import Victim
from headway.model.jobs import Preempt
from tests.core.expected import B1, excluded


@pytest.mark.parametrize(
    ("notice", "sentence"),
    [
        (notices.NoWorkerYet(), "There is no worker yet. The job waits until one joins."),
        (
            notices.WillWait(excluded(fit.LacksFolder(b"/home/u"), "a", sandbox_would_help=True)),
            "It waits. No worker can take it: a does not share /home/u. With --sandbox or "
            "--output it needs no shared folder.",
        ),
        (
            notices.NoSiteCanRunIt(
                None, [sites.PilotsUnfit("campus", sites.PilotsTooFew(), False)]
            ),
            "It waits. No pilot is asked for at campus: its pilots are too few for its --nodes.",
        ),
        (
            notices.UnknownPreference(fit.KnownNames(["a", "b"], [], ["ssd"])),
            "--prefer names no worker: the workers are a and b, with the labels and racks ssd.",
        ),
        (
            notices.PromiseAhead(Preempt.AUTO, B1, 100),
            "It has no --time, so it is restarted at 1970-01-01T00:01:40Z for b1, if still running "
            "then. With --time it starts only where it can finish; with --preempt checkpoint it "
            "can save its work.",
        ),
        (
            notices.PromiseAhead(Preempt.PAUSE, B1, 100),
            "It has no --time, so it may wait until after b1, at 1970-01-01T00:01:40Z. With "
            "--time it can go first.",
        ),
        (
            notices.RunsPastBooking(1, 100, Preempt.AUTO),
            "Its --time and --grace run past the end of b1 at 1970-01-01T00:01:40Z. It is "
            "ordinary work from then, and may be paused or restarted.",
        ),
        (
            notices.SkippedAlready(1),
            "A dependency has already ended without success: 1 task skipped. Retrying the "
            "dependency brings this job back too.",
        ),
        (
            notices.WillRestart([Victim(1, None, "other", 60)], 100),
            "This restarts job 1 at 1970-01-01T00:01:40Z, if still running then.",
        ),
        (
            notices.OldLimitsStay(1),
            "That much is not free for 1 running task: the old limits stay.",
        ),
        (notices.StillServesPromises("a", [B1]), "a still serves what is promised on it: b1."),
        (
            notices.CredentialSkipped(sites.CredentialExpires("a", has_expired=False), "campus"),
            "campus: The credential a is skipped: it expires before a pilot would end.",
        ),
    ],
)
def test_a_notice(notice, sentence):
    assert text.describe_notice(notice) == sentence
