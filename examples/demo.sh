#!/bin/sh
# From a grid of settings to a table of results. All that it makes is in .demo.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
export HEADWAY_HOME="$PWD/.demo/state"
rm -rf .demo/project
mkdir -p .demo/project
cd .demo/project
cp "$examples/train.py" .
trap 'headway server stop --force 2> /dev/null' EXIT
trap 'exit 130' INT TERM

show() {
    printf '\n$ %s\n' "$*" >&2
    "$@"
}

show headway submit --snapshot --grid lr=1e-4,1e-3,1e-2 --grid seed=1,2,3 -- \
    python train.py --lr {lr} --seed {seed}
# The tasks that are still waiting run the code that was submitted.
show sed -i '1i raise SystemExit("half-way through an edit")' train.py
show headway wait last
show ls models
show headway tasks last --sort loss
