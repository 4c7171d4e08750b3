# Without B: it reaches every task of srun, and not the shell.
script task <<'SCRIPT'
trap 'echo "task $SLURM_PROCID"; exit 0' USR2
touch "ready$SLURM_PROCID"
while :; do sleep 0.3; done
SCRIPT
script job <<'SCRIPT'
trap 'echo shell' USR2
srun bash task | sort
SCRIPT
id=$(submit -N 2 -t 60 --signal=USR2@1200 -o out job)
exists ready0; exists ready1
scontrol update "JobId=$id" TimeLimit=20
outcomes "$id"
files out
