"""What Slurm's reasons for a waiting job, and its refusals, mean for a pilot.

The names are those of Slurm 22.05 to 24.11. One that is not known here only means waiting. Where
Slurm has a sentence for a reason, `squeue` prints that instead of the name.
"""

import re

SUBMIT_LIMITS = {
    "QOSMaxSubmitJobPerUserLimit": "MaxSubmitJobsPU",
    "MaxSubmitJobsPerAccount": "MaxSubmitJobsPA",
    "QOSGrpSubmitJobsLimit": "GrpSubmitJobs",
    "AssocMaxSubmitJobLimit": "MaxSubmitJobs",
    "AssocGrpSubmitJobsLimit": "GrpSubmitJobs",
}
"""Each limit on the number of jobs, as `sbatch` names it, and as `scontrol show assoc_mgr` does."""
CONTROLLER_FULL = (
    r"sleeping and retrying|temporarily disabled, retrying|Unable to create job record"
    r"|Rate limit exceeded"
)
ALREADY_OVER = r"Invalid job id specified|already completing or completed"
NO_ANSWER = r"Socket timed out|Zero Bytes were transmitted|(send|receive|shutdown) failure"
"""After these the job may have been made all the same."""
TOO_MUCH_MEMORY = (
    r"\b[Mm]em(ory)?\b|node configuration is not available|MaxMem|GrpMem"
    r"|MaxBilling|MaxCpu|PartitionConfig|BadConstraints"
)
"""What asking for less memory may cure. Slurm adds CPUs to a job that passes MaxMemPerCPU, and a
site's own plugin refuses in words of its own."""
MEMORY_LIMIT_OF_ONE_JOB = r"MaxMemPerLimit|(QOS|Assoc)MaxMem\w*Per(Job|Node)"
MEMORY_LIMIT_OF_ALL_JOBS = r"QOSMaxMemoryPerUser|MaxMemoryPerAccount|(QOS|Assoc)GrpMemLimit"

_HELD = (
    r"JobHeldAdmin|JobHoldMaxRequeue|DependencyNeverSatisfied|DeadLine|Invalid(Account|QOS)"
    r"|Reservation(Deleted|Invalid)|Reservation .*(is invalid|was deleted|has ended)"
    r"|BurstBufferOperation|launch fail.*held"
)
_UNFIT = (
    r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|MaxMemPerLimit|QOSMin\w+"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|(Account|QOS)NotAllowed"
    r"|.*permitted to use this partition.*"
)

_HINTS = {
    r"Temporary disk": "No node states so much TmpDisk. Drop the site's disk, and set cache_size.",
    r"QOSMinCpu": "Ask for more CPUs, or for another QOS.",
    r"QOSMinMem": "Ask for more memory, or for another QOS.",
    r"QOSMinGRES": "Ask for GPUs, or for another QOS or partition.",
    r"QOSMin": "That QOS is for larger jobs. Ask for another.",
    r"Grp(Wall|(?!\w*Run)\w+Minutes)": "The account's or the QOS's budget is too low for it.",
    r"TimeLimit|Wall|Minutes|RunMins|for maintenance": "Try a shorter lifetime.",
    r"MaxMem\w*Per(Job|Node|Limit)": "Try less memory.",
    r"MaxCpuPer(Job|Node)": "Try fewer CPUs.",
    r"MaxGRESPer(Job|Node)": "Try fewer GPUs.",
    r"Max\w+Per(Job|Node)": "Try smaller pilots, or another QOS.",
    r"Max(?!Jobs|Submit)\w+Per(User|Account)|Grp(?!Jobs|Submit)": (
        "If no other job counts against that limit, try smaller pilots."
    ),
    r"PartitionConfig|BadConstraints": "No node of its partition has all that it asks for.",
    r"Invalid(Account|QOS)|NotAllowed|permitted to use": "Check its account, QOS and partition.",
    r"JobHeldUser": '"scontrol release" lets it go on.',
}


def never_starts(reason: str, partitions: str) -> bool:
    """Whether a job that waits for this reason would wait until someone changes something."""
    if re.fullmatch(_HELD, reason):
        return True
    # The reason of a job with several partitions is that of only one of them.
    return "," not in partitions and bool(re.fullmatch(_UNFIT, reason))


def with_hint(sentence: str) -> str:
    """A sentence that quotes a reason, and then what to do about it, if that is known."""
    for pattern, hint in _HINTS.items():
        if re.search(pattern, sentence):
            return f"{sentence} {hint}"
    return sentence
