# A limit is rounded up to a minute. A job that passes it gets TERM, and has timed out even if it exits 0.
plain=$(submit -J plain -t 0:10 --wrap 'exec sleep 900')
script trapping <<'SCRIPT'
trap 'echo TERM >signalled; exit 0' TERM
while :; do sleep 1; done
SCRIPT
trapping=$(submit -t 1 trapping)
after=$(submit -J after -d "afternotok:$plain" --wrap true)
outcomes "$plain" "$trapping" "$after"
show squeue -h -t all -j "$plain" -o '%i %t %T %l %R'
accounted "$plain"
show sacct -nP -j "$plain" -o JobID,State,ExitCode,Timelimit
files signalled
