script job <<'SCRIPT'
echo "the script runs once"
srun bash -c 'echo $(./variables PROCID LOCALID NODEID NTASKS STEP_NUM_TASKS STEP_NUM_NODES STEP_ID JOB_ID)' | sort
srun -l -n 2 -N 2 echo labelled | sort
srun -n 1 -N 1 ./variables NTASKS NNODES JOB_NUM_NODES STEP_ID CPUS_ON_NODE
last=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | tail -1)
[[ $(srun --nodes=1 --ntasks=1 -w "$last" printenv SLURMD_NODENAME) == "$last" ]] && echo "on the last node"
echo fed | srun -n 2 cat
srun -o 'task-%t-%s.out' -n 2 printenv SLURM_PROCID
mkdir sub; srun -n 1 -N 1 --chdir=sub --export=ALL,ADDED=1 sh -c 'pwd; echo $ADDED'
SCRIPT
id=$(submit -N 2 --ntasks-per-node=2 --mem 400 -o out -e err job)
outcomes "$id"
files out task-*
