"""Why workers are sent away, why pilots come and go, and what sites are doing for a job."""

from typing import assert_never

from headway.core.reasons import sites
from headway.core.reasons.base import Quoted
from headway.model.resources import describe_amounts, describe_room
from headway.model.sites import PilotState
from headway.model.units import format_duration, plural
from headway.model.wording import worded
from headway.text.base import joined, only, time_option
from headway.text.fit import describe_barrier, sandbox_hint

_TROUBLES = {
    "full": "is full",
    "login_refused": "has refused the login",
    "suspended": "is suspended",
    "backing_off": "is backing off",
    "unreachable": "cannot be reached",
    "no_credential": "has no valid credential",
}


def describe_transition(reason: sites.Transition) -> str:
    match reason:
        case Quoted(text):
            return text
        case sites.ServerStopped():
            return "The server was stopped."
        case sites.ClusterStopped():
            return "The cluster was stopped."
        case sites.LifetimeOver():
            return "Its lifetime is over."
        case sites.IdleTooLong(seconds):
            return f"It was idle for {format_duration(seconds)}."
        case sites.StoppedOnRequest():
            return worded(
                "It was stopped with `headway worker stop`.", page="It was stopped on request."
            )
        case sites.Replaced(name):
            return f"Another worker has taken the name {name}."
        case sites.PilotUnwanted(pilot):
            return f"Pilot {pilot} is no longer wanted."
        case sites.NameTaken(name, host, pid):
            holder = "the server's own worker" if host is None else f"process {pid} on {host}"
            return f"The name {name} is taken by {holder}. Give this worker another --name."
        case sites.PredecessorMayRun(name):
            return (
                f"An earlier {name} may still be running tasks. Waiting until they are given up. "
                "To take them over, start it on that machine, with the same --workdir and TMPDIR."
            )
        case sites.CredentialUnreadable(credential, problem):
            return f"The credential {credential} is skipped: {problem}."
        case sites.CredentialExpires(credential, has_expired):
            problem = "it has expired" if has_expired else "it expires before a pilot would end"
            return f"The credential {credential} is skipped: {problem}."
        case sites.JobWaits(job, at_risk):
            return (
                f"Job {job} waits, and its deadline is at risk." if at_risk else f"Job {job} waits."
            )
        case sites.IsCheck(credential):
            return f"It is a check, under {credential}." if credential else "It is a check."
        case sites.KnownAs(batch_id):
            return f"Its site knows it as {batch_id}."
        case sites.SubmitLimit(words):
            return f"A limit on submitted jobs is reached until one of them ends. {words}"
        case sites.RefusedLogin(site, words):
            remedy = worded(
                f"run `headway site check {site}` or `headway site apply`",
                page="check the site again",
            )
            return f"{words} No more logins are tried. Fix that, and then {remedy}."
        case sites.InSiteQueue():
            return "It waits in its site's queue."
        case sites.YetToJoin():
            return "It has started, and has yet to join."
        case sites.Joined(name, host, offer, lifetime):
            joined = f"It has joined as {name} on {host}, with {describe_amounts(offer)}."
            if lifetime is None:
                return joined
            return f"{joined} Its lifetime is {format_duration(lifetime)}."
        case sites.OutOfContact():
            return "Its worker is out of contact."
        case sites.Signalled():
            return "It was told to leave by a signal."
        case sites.NeverHeardFrom(seconds):
            return f"Its site ran it for {format_duration(seconds)} with no word from its worker."
        case sites.CredentialAboutToExpire():
            return "Its credential is about to expire."
        case sites.CredentialWouldExpire():
            return "Its credential would now expire before it ended."
        case sites.Unneeded(seconds):
            return f"No task has waited for it for {format_duration(seconds)}."
        case sites.CancelledOnRequest():
            return "It was cancelled on request."
        case sites.ServerMoved():
            return "The server has moved."
        case sites.CheckPassed(folder, shares):
            if shares is None:
                return "The check has passed."
            if shares:
                return f"The check has passed. It shares {folder}."
            means = worded("--output or --sandbox", page="a sandbox")
            return (
                f"The check has passed. It does not share {folder}, "
                f"so jobs from there need {means}."
            )
        case sites.Drained():
            return "It was drained."
        case sites.MadeWay():
            return "It made way for a pilot that is needed."
        case sites.AnotherUserHasFewer():
            return "Another user has fewer pilots."
        case sites.SiteChanged():
            return "Its site was changed."
        case sites.SiteRemoved():
            return "Its site was removed."
        case sites.Draining(cause):
            return f"{describe_transition(cause)} It takes no more tasks."
        case sites.FailedSaying(cause, last_words):
            return f"{describe_transition(cause)} {last_words}"
        case _:
            assert_never(reason)


def describe_trouble(trouble: sites.SiteTrouble) -> str:
    match trouble:
        case sites.PolicyFailed(policy, error):
            return f"Its policy {policy} fails ({error})."
        case sites.NoValidCredential(problems):
            return " ".join(map(describe_transition, problems))
        case _:
            return describe_transition(trouble)


def describe_prospect(prospect: sites.Prospect) -> str:
    match prospect:
        case sites.NoPilotsWhileStopped():
            return "No pilot is asked for while the cluster is stopped."
        case sites.PilotsUnfit(site, obstacle, sandbox_would_help):
            unfit = f"No pilot is asked for at {site}: its pilots {_describe_obstacle(obstacle)}."
            return joined(unfit, sandbox_hint() if sandbox_would_help else None)
        case sites.SiteInTrouble(site, health):
            cause = describe_trouble(health.trouble) if health.trouble else None
            return joined(f"{site} {_TROUBLES[health.state]}.", cause)
        case sites.PilotsComing(site, pilots, state, reason):
            detail = describe_transition(reason) if state is PilotState.QUEUED else None
            return joined(f"{site} has {plural(pilots, 'pilot')} {state}.", detail)
        case sites.NoCredentialInUse(site):
            return f"The policy of {site} has no credential in use."
        case sites.AwaitsCredential(site, user, holders):
            held = f": they are in use by {', '.join(holders)}" if holders else ""
            return f"{user} waits for a free credential at {site}{held}."
        case sites.AtMaxPilots(site, pilots):
            return f"{site} has all the {plural(pilots, 'pilot')} that it may."
        case sites.WillBeAsked(site):
            return f"{site} is asked for pilots if it keeps waiting."
        case _:
            assert_never(prospect)


def _describe_obstacle(obstacle: sites.PilotObstacle) -> str:
    """The rest of a sentence whose subject is a site's pilots."""
    match obstacle:
        case sites.NotTargeted():
            return worded("are not among its --on", page="are not among the workers that it chose")
        case sites.PilotsTooSmall(kind, amount, each_gpu):
            return f"have {only(amount)}{describe_room(kind, amount, each_gpu)}"
        case sites.PilotsTooFew():
            return worded(
                "are too few for its --nodes", page="are fewer than the nodes that it needs"
            )
        case sites.PilotsTooBrief(lifetime, usable, needed, has_time_limit):
            lasting = f"last {format_duration(lifetime)}"
            if needed is None:
                return f"{lasting}, and it has no {time_option()} and may not be restarted"
            if not has_time_limit:
                return f"{lasting}, which is too short to begin a task that has no {time_option()}"
            return (
                f"{lasting}, which leaves {format_duration(usable)} for tasks, "
                f"and it needs {format_duration(needed)} with its grace"
            )
        case sites.PilotsOutlasted(lifetime):
            limit = worded("--time", page="it a time limit")
            return (
                f"last {format_duration(lifetime)}, and one of its tasks has outlasted one. "
                f"Give {limit}, or checkpoint"
            )
        case _:
            return describe_barrier(obstacle, several=True)
