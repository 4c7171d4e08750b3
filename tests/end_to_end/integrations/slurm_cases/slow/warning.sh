# --signal=B: reaches the shell alone. The limit is cut once the traps are set, which makes it due.
script job <<'SCRIPT'
(trap 'echo child >>got' USR1; touch child; eval "$UNTIL_RELEASED") &
trap 'echo shell >>got' USR1
touch shell
eval "$UNTIL_RELEASED"
wait
SCRIPT
id=$(submit -t 60 --signal=B:USR1@1200 job)
exists shell; exists child
scontrol update "JobId=$id" TimeLimit=20
exists got; touch release
outcomes "$id"
files got
