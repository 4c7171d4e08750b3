script job <<'SCRIPT'
srun sh -c 'exit $((SLURM_PROCID * 3))'; echo "highest: $?"
srun -n 1 sh -c 'kill -TERM $$'; echo "signalled: $?"
srun -n 1 ./missing; echo "missing: $?"
srun -n 9 true; echo "too many tasks: $?"
srun -N 2 true; echo "too many nodes: $?"
srun --no-such-option true; echo "unknown option: $?"
srun -n 1 sh -c 'exit 4'
SCRIPT
id=$(submit -N 1 -n 2 -o out -e err job)
outcomes "$id"
files out
