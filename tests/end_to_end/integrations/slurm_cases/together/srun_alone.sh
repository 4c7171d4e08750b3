# Outside a job, srun makes one.
show srun -Q -J direct -c 2 ./variables JOB_NAME NTASKS CPUS_PER_TASK PROCID STEP_ID
echo fed | srun -Q cat
srun -Q -N 2 -l printenv SLURM_NODEID | sort
status srun -Q sh -c 'echo out; echo error >&2; exit 6'
