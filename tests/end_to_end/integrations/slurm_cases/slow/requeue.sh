# A job that requeues itself keeps its id, and the exit code of that run counts for nothing.
script job <<'SCRIPT'
echo "run ${SLURM_RESTART_COUNT-first} of $SLURM_JOB_ID"
[[ ${SLURM_RESTART_COUNT-} ]] && { touch "again-$SLURM_JOB_NAME"; exit 0; }
trap 'exit 9' TERM
scontrol requeue "${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_}${SLURM_ARRAY_TASK_ID:-$SLURM_JOB_ID}"
while :; do sleep 0.3; done
SCRIPT
kept=$(submit -J kept --requeue --open-mode=append -o kept -e /dev/null job)
fresh=$(submit -J fresh --open-mode=truncate -o fresh -e /dev/null job)
element=$(submit -J element -a 4 --open-mode=append -o element -e /dev/null job)
finished=$(submit -J finished --wrap 'echo run >>finished; [ -z "$SLURM_RESTART_COUNT" ] || touch again-finished')
never=$(submit -J never --no-requeue --wrap "$UNTIL_RELEASED")
held=$(submit -H --wrap true)
ended "$finished"; running "$never"
show scontrol requeue "$finished"
show scontrol requeue "$never"
show scontrol requeue "$held"
show scontrol requeue 999999
scancel "$held"; touch release
for name in kept fresh element finished; do exists "again-$name"; done
says $'CD\nCD\nCD\nCD' squeue -h -t all -o %t -j "$kept,$fresh,$element,$finished"
says COMPLETED sacct -nXP -o State -j "$kept"
files kept fresh element finished
show sacct -nXPD -o JobID,State -j "$kept"
show squeue -h -t all -j "$kept" -O JobID,RestartCnt,Requeue,State
