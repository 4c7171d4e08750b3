script job <<'SCRIPT'
./variables JOB_ID JOBID JOB_NAME JOB_NUM_NODES NNODES CPUS_ON_NODE JOB_CPUS_PER_NODE TASKS_PER_NODE \
    JOB_PARTITION JOB_USER JOB_UID SUBMIT_DIR SUBMIT_HOST CLUSTER_NAME PROCID LOCALID NODEID NTASKS NPROCS \
    NTASKS_PER_NODE CPUS_PER_TASK MEM_PER_NODE MEM_PER_CPU GPUS_ON_NODE JOB_GPUS ARRAY_JOB_ID \
    ARRAY_TASK_ID RESTART_COUNT STEP_ID
hosts=$(scontrol show hostnames)
echo "$(sort -u <<<"$hosts" | wc -l) hosts"
[[ $SLURMD_NODENAME == "${hosts%%$'\n'*}" && $SLURM_NODELIST == "$SLURM_JOB_NODELIST" ]]
SCRIPT
ids=(
    "$(submit -o 1.out --mem=200 job)"
    "$(submit -o 2.out -N 1 -n 3 -c 2 --mem-per-cpu=100 job)"
    "$(submit -o 3.out -N 2 --ntasks-per-node=2 --mem=1G job)"
    "$(submit -o 4.out -N 2 --mem=200 job)"
    "$(submit -o 5.out --gres=gpu:1 --mem=200 -p main job)"
)
outcomes "${ids[@]}"
files ?.out
