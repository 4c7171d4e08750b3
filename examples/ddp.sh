#!/bin/bash
# Train on two ranks, and publish the model only once it is whole.
#
#   headway submit --cpus 2 --preempt checkpoint --time 1m --retries 5 --stdout train.log -- ./ddp.sh
set -euo pipefail

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 "$(dirname "$0")/ddp.py" "$@"
cp "$HEADWAY_CHECKPOINT_DIR/model.pt" model.pt
echo "published by attempt $HEADWAY_ATTEMPT"
