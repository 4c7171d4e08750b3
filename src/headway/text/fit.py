"""Why a request does not fit on workers."""

from typing import assert_never

from headway.core.reasons import fit
from headway.model.gpus import ANY_WHOLE_GPU, describe_gpus, describe_spec
from headway.model.names import ALL_OF
from headway.model.resources import describe_amount, describe_amounts, describe_room
from headway.model.units import listed
from headway.model.wording import worded
from headway.model.workers import WorkerState
from headway.text.base import describe_holders, joined, time_option

_STATES = {
    WorkerState.DRAINING: "draining",
    WorkerState.SET_ASIDE: "set aside for failing tasks",
    WorkerState.LEAVING: "leaving",
    WorkerState.AWAY: "out of contact",
}


def sandbox_hint() -> str:
    means = worded("With --sandbox or --output", page="In a sandbox")
    return f"{means} it needs no shared folder."


def describe_names(known: fit.KnownNames) -> str:
    kinds = (("workers", known.workers), ("sites", known.sites))
    text = " and ".join(f"the {kind} are {listed(names, 8)}" for kind, names in kinds if names)
    return f"{text}, with the labels and racks {listed(known.labels, 8)}" if known.labels else text


def describe_shortfall(shortfall: fit.Shortfall) -> str:
    """The rest of a sentence whose subject is the request."""
    match shortfall:
        case fit.UnknownTarget(targets, known):
            place = " or ".join(targets)
            if ALL_OF in place:
                return f"needs to be on {place}, which no one worker is: {describe_names(known)}"
            return f"needs to be on {place}, and {describe_names(known)}"
        case fit.TooFewNodes(nodes, needs, found, each_gpu):
            there = "there is" if found == 1 else "there are"
            each = describe_amounts(needs, each_gpu)
            return f"needs {nodes} nodes with {each} each, and {there} only {found}"
        case fit.NoneHasEnough(kind, needed, most, largest, providers, each_gpu):
            wanted, provider = describe_amount(kind, needed, each_gpu), _provider(providers)
            # A booking that has no whole GPU may have a part of one.
            if kind == "gpus" and not most and (each_gpu != ANY_WHOLE_GPU or providers.booking):
                return f"needs {wanted}, and no {provider} offers that"
            return (
                f"needs {wanted}, and the most that any {provider} offers is "
                f"{describe_room(kind, most, each_gpu)} ({largest})"
            )
        case fit.NoSuchGpu(needed, each_gpu, offered, providers):
            text = (
                f"needs {describe_gpus(needed, each_gpu)}, and no {_provider(providers)} has such "
                f"a GPU: there is only {listed([*map(describe_spec, offered)], 5)}"
            )
            if all(gpu.model and gpu.memory for gpu in offered):
                return text
            return worded(
                f"{text}. A worker can state its --gpu-model and --gpu-memory",
                page=f"{text}. A worker can state the model and memory of its GPUs",
            )
        case fit.GpusMissing(needed, each_gpu, worker, errors):
            return (
                f"needs {describe_gpus(needed, each_gpu)}, and no worker offers that now. "
                f"On {worker}, {'; '.join(errors)}"
            )
        case fit.NoneHasAll(needs, providers, each_gpu):
            wanted = describe_amounts(needs, each_gpu)
            return f"needs {wanted}, and no one {_provider(providers)} offers all of that"
        case _:
            assert_never(shortfall)


def describe_barrier(barrier: fit.Barrier, *, several: bool) -> str:
    """The rest of a sentence whose subject is one worker, or several."""
    s, does, be, have = ("", "do", "are", "have") if several else ("s", "does", "is", "has")
    match barrier:
        case fit.Excluded():
            return f"{'are' if several else 'is'} excluded by the job"
        case fit.ServesAnotherUser(user):
            return f"serve{s} only {user}"
        case fit.TakesNoGuests():
            setting = worded("with `shared_account = true` ", page="")
            return (
                "would run it under another person's account (the administrator can allow that "
                f"{setting}for the site)"
            )
        case fit.AccountUnusable(problem):
            return f"cannot run it ({problem})"
        case fit.LacksFolder(folder):
            verb = "share" if barrier.is_servers else "have"
            return f"{does} not {verb} {folder.decode(errors='backslashreplace')}"
        case fit.TakesNoWork(state):
            return f"{be} {_STATES[state]}"
        case fit.AwaitsOtherWorkers():
            return f"{be} just back from a network cut, and waiting a moment for the other workers"
        case fit.FolderUnprobed():
            return f"{be} being asked about its folder"
        case fit.GpusUsedByHand(holders):
            return f"{have} GPUs that are withheld ({'; '.join(describe_holders(holders))})"
        case fit.LifetimeTooShort(has_time_limit):
            late = "that ends too soon" if has_time_limit else f"and it has no {time_option()}"
            lifetime = worded("--lifetime", page="lifetime")
            return f"{have} a {lifetime} {late}"
        case _:
            assert_never(barrier)


def describe_exclusions(exclusions: fit.Exclusions) -> str:
    clauses = (
        f"{listed(names, 3)} {describe_barrier(barrier, several=len(names) > 1)}"
        for barrier, names in exclusions.workers.items()
    )
    return joined(
        "; ".join(clauses) + ".", sandbox_hint() if exclusions.sandbox_would_help else None
    )


def describe_nowhere(nowhere: fit.Nowhere) -> str:
    if isinstance(nowhere, fit.NoWorkers):
        return "There is no worker."
    claim = "Too few workers can take it" if nowhere.needs_several else "No worker can take it"
    if nowhere.exclusions:
        return f"{claim}: {describe_exclusions(nowhere.exclusions)}"
    return f"{claim}."


def _provider(providers: fit.Providers) -> str:
    if providers.booking:
        return f"node of b{providers.booking}"
    noun = "worker or site" if providers.sites_too else "worker"
    if providers.only_targets:
        return worded(f"{noun} that --on allows", page=f"chosen {noun}")
    return noun
