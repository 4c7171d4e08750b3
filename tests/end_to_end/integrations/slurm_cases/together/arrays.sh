script job <<'SCRIPT'
./variables ARRAY_JOB_ID ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} JOB_ID
exit $((SLURM_ARRAY_TASK_ID == 4))
SCRIPT
stepped=$(submit -a 0-8:4%1 -o 'stepped-%a' job)
listed=$(submit -a 1,2,7%1 -o 'listed-%a' job)
outcomes "$stepped" "$listed"
files stepped-* listed-*
own=$(sed -n 's/^SLURM_JOB_ID=//p' listed-2)
says "${listed}_2|$own|COMPLETED" sacct -nXP -o JobID,JobIDRaw,State -j "$own"
says "${stepped}_4|FAILED|1:0" sacct -nXP -o JobID,State,ExitCode -j "${stepped}_4"
show squeue -h -t all -o '%i %A %F %K %t' -j "$own"
