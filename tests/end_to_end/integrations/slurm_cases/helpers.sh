# What every case may use. A case stops at its first command that fails outside `show` or `status`.
set -euo pipefail
trap 'echo "FAILED at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND"' ERR

# For a job's script: runs until the case has made the file `release`.
export UNTIL_RELEASED='while [ ! -e release ]; do sleep 0.3; done'

# Prints a command, all that it says, and its exit code.
show() {
    local code=0
    echo "\$ $*"
    "$@" >.stdout 2>.stderr || code=$?
    cat .stdout
    sed '/^$/d; s/^/stderr: /' .stderr
    echo "exit $code"
}

# The same for an error that Headway tells in its own words, since they name the cause and a remedy.
status() {
    local code=0
    echo "\$ $*"
    "$@" >.stdout 2>.stderr || code=$?
    cat .stdout
    [[ ! -s .stderr ]] || echo "stderr: something"
    echo "exit $code"
}

submit() { sbatch --parsable "$@"; }

# script NAME < BODY
script() { { echo '#!/bin/bash'; cat; } >"$1"; }

# Prints files under their names.
files() { tail -v -n +1 "$@"; }

eventually() {
    local end=$((SECONDS + 400))
    until "$@"; do
        ((SECONDS < end)) || { echo "never came true: $*"; return 1; }
        sleep 0.4
    done
}

# in_state PATTERN ID...: all of each job, or of each element, is in such a state.
in_state() {
    [[ -e $QUEUE ]] && awk -v pattern="^($1)\$" -v ids="${*:2}" '
        BEGIN { split(ids, list); for (i in list) missing[list[i]] = wanted[list[i]] = 1 }
        $1 in wanted || $2 in wanted { delete missing[$1]; delete missing[$2]; if ($3 !~ pattern) other = 1 }
        END { for (id in missing) exit 1; exit other }' "$QUEUE"
}
running() { eventually in_state RUNNING "$@"; }
ended() { eventually in_state 'COMPLETED|FAILED|CANCELLED|TIMEOUT' "$@"; }
exists() { eventually test -e "$1"; }

# says TEXT COMMAND...: waits for a command to print this. Slurm's reasons and accounts lag.
says() { eventually prints "$@"; }
prints() { [[ $("${@:2}") == "$1" ]] || { sleep 1; return 1; }; }

# Waits until sacct knows that these jobs, with all their steps, have ended.
# Slurm may record the end of a short job first, under the name `allocation`.
accounted() { ended "$@"; eventually is_accounted "$@"; }
is_accounted() {
    local lines id
    lines=$(sacct -nP -o JobID,JobName,State,End -j "$(IFS=,; echo "$*")")
    for id; do grep -q "^$id" <<<"$lines" || return 1; done
    ! grep -qE 'allocation|PENDING|RUNNING|REQUEUED|Unknown' <<<"$lines" || { sleep 1; return 1; }
}

# Slurm's periods are in whole seconds, and one that ends `now` leaves out the present second.
next_second() { sleep 1; }

# Waits for jobs, and prints how each ended. The status is left out where it was ended from outside.
outcomes() {
    ended "$@"
    squeue -h -t all -j "$(IFS=,; echo "$*")" -O 'JobArrayID: ,Name: ,State: ,exit_code:' |
        sed -E 's/(CANCELLED|TIMEOUT) [0-9]+$/\1/' | sort
}

# For a job's script: prints these variables, whose names may leave out `SLURM_`.
cat >variables <<'SCRIPT'
#!/bin/bash
for name; do
    [[ $name == CUDA_* ]] || name=SLURM_$name
    echo "$name=${!name-unset}"
done
SCRIPT
chmod +x variables
