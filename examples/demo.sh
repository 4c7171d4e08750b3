#!/bin/sh
# A sweep over runs.csv, and a summary that waits for it. All that it makes is in .demo.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
export HEADWAY_HOME="$PWD/.demo/state"
rm -rf .demo/results
mkdir -p .demo
cp "$examples/runs.csv" "$examples/train.py" "$examples/summarise.py" .demo
cd .demo
trap 'headway server stop --force 2> /dev/null' EXIT
trap 'exit 130' INT TERM

show() {
    printf '\n$ %s\n' "$*" >&2
    "$@"
}

sweep=$(show headway submit --each-row runs.csv -- \
    python train.py --name {name} --lr {lr} --momentum {momentum} --out results/{index}.json)
echo "$sweep"
summary=$(show headway submit --after "$sweep" -- python summarise.py results)
echo "$summary"
show headway wait "$sweep" "$summary"
show headway jobs
show headway logs "$summary"
