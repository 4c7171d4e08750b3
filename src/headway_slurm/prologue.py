"""The `sh` code that runs before a job's script, and sets what only its worker can know.

It runs for every element of an array, so the usual path starts no process. Its own variables
begin with `_hw_`, and are not exported.
"""

import re

from headway_slurm.demand import Demand, Layout
from headway_slurm.folder import BASH_ENV

_IDS = """\
export SLURM_JOB_ID="${HEADWAY_TASK_NUMBER:-$HEADWAY_JOB_ID}" SLURM_TASK_PID=$$ ENVIRONMENT=BATCH
export SLURM_JOBID="$SLURM_JOB_ID" TMPDIR="${TMPDIR:-/tmp}"
[ "$HEADWAY_ATTEMPT" -le 1 ] || export SLURM_RESTART_COUNT=$((HEADWAY_ATTEMPT - 1))
"""

_ARRAY_IDS = """\
export SLURM_ARRAY_JOB_ID="$HEADWAY_JOB_ID" SLURM_ARRAY_TASK_ID="$HEADWAY_TASK_INDEX"
"""

# Clients connect to a node by its name, and a worker's name need not be its host's.
_ONE_NODE = """\
read -r _hw_list </proc/sys/kernel/hostname
[ "$HEADWAY_WORKER" != "${_hw_list%%.*}" ] || _hw_list=$HEADWAY_WORKER
"""

# Workers on one machine get different loopback addresses, so that `srun -w` can tell them apart.
_SEVERAL_NODES = """\
_hw_list= _hw_rank=0 _hw_names=$HEADWAY_NODES, _hw_addresses=$HEADWAY_NODE_ADDRESSES,
while [ -n "$_hw_names" ]; do
    _hw_name=${_hw_names%%,*} _hw_names=${_hw_names#*,}
    _hw_address=${_hw_addresses%%,*} _hw_addresses=${_hw_addresses#*,}
    _hw_rank=$((_hw_rank + 1))
    case $_hw_address in
    '') ;;
    127.*|localhost) _hw_name=127.0.$((_hw_rank / 256)).$((_hw_rank % 256)) ;;
    *) getent ahosts "$_hw_name" 2>/dev/null | grep -qwF "$_hw_address" || _hw_name=$_hw_address ;;
    esac
    _hw_list=${_hw_list:+$_hw_list,}$_hw_name
done
"""

_NODE_NAMES = """\
export SLURM_JOB_NODELIST="$_hw_list" SLURM_NODELIST="$_hw_list"
export SLURMD_NODENAME="${_hw_list%%,*}" HOSTNAME="${_hw_list%%,*}"
"""

_GPUS = """\
if [ -n "$CUDA_VISIBLE_DEVICES" ]; then
    export SLURM_JOB_GPUS="${ROCR_VISIBLE_DEVICES:-$CUDA_VISIBLE_DEVICES}" SLURM_GPUS_ON_NODE=0
    _hw_gpus=$SLURM_JOB_GPUS,
    while [ -n "$_hw_gpus" ]; do
        _hw_gpus=${_hw_gpus#*,} SLURM_GPUS_ON_NODE=$((SLURM_GPUS_ON_NODE + 1))
    done
fi
"""

# Without them the script might call a real Slurm's commands with this job's id, so it is not run.
_COMMANDS = f"""\
_hw_bin=${{XDG_DATA_HOME:-$HOME/.local/share}}/headway/slurm$HEADWAY_PYTHON
[ -r "$_hw_bin/{BASH_ENV}" ] ||
    _hw_bin=$("$HEADWAY_PYTHON" -EP -m headway_slurm path 2>/dev/null) ||
    _hw_bin=$("$HEADWAY_PYTHON" -P -m headway_slurm path) || exit
case $PATH in "$_hw_bin":*) ;; *) export PATH="$_hw_bin:$PATH" ;; esac
"""

_KEEP_COMMANDS = f"""\
export HEADWAY_BASH_ENV="$BASH_ENV" BASH_ENV="$_hw_bin/{BASH_ENV}"
"""


def allocation(demand: Demand, layout: Layout, is_array: bool) -> str:
    """Sets the variables that describe the job's resources, and puts the commands on PATH."""
    parts = [_IDS, _SEVERAL_NODES if layout.nodes > 1 else _ONE_NODE, _NODE_NAMES]
    if is_array:
        parts.append(_ARRAY_IDS)
    if demand.takes_whole_workers and not demand.exclusive:
        parts.append(_only_gpus(layout.gpus))
    if layout.gpus or demand.exclusive:
        parts.append(_GPUS)
    if demand.exclusive:
        parts.append(_whole_workers(demand, layout))
    return "".join([*parts, _COMMANDS])


def for_profiles(script: bytes) -> str:
    """Keeps the commands on PATH for a script that reads /etc/profile, which may reset it."""
    interpreter = script.partition(b"\n")[0]
    is_login = re.search(rb"\s(-[a-z]*l[a-z]*|--login)\b", interpreter)
    reads_profile = is_login or re.search(rb"/etc/profile(?!\.d)", script)
    return _KEEP_COMMANDS if b"bash" in interpreter and reads_profile else ""


def _only_gpus(count: int) -> str:
    """A job that holds a worker for its memory sees no more GPUs than it asked for."""
    lines = []
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        first = f'$(echo "${name}" | cut -d, -f1-{count})' if count else ""
        lines.append(f'[ -z "${name}" ] || {name}={first}\n')
    return "".join(lines)


def _whole_workers(demand: Demand, layout: Layout) -> str:
    times = f"(x{layout.nodes})" if layout.nodes > 1 else ""
    lines = [
        'export SLURM_CPUS_ON_NODE="$HEADWAY_CPUS"\n',
        f'export SLURM_JOB_CPUS_PER_NODE="$HEADWAY_CPUS{times}"\n',
    ]
    if not demand.states_tasks:
        tasks = f"$((HEADWAY_CPUS / {demand.cpus_per_task or 1}))"
        lines.append(f'export SLURM_TASKS_PER_NODE="{tasks}{times}"\n')
    return "".join(lines)
