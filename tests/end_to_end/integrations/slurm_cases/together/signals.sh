# scancel signals steps, with -b the shell, and with -f both. A cancel is TERM.
script task <<'SCRIPT'
for name in USR1 USR2; do trap "touch task-$name" $name; done
touch task-ready
while :; do sleep 0.3; done
SCRIPT
script job <<'SCRIPT'
for name in USR1 HUP; do trap "touch shell-$name" $name; done
trap 'touch shell-TERM; exit 0' TERM
srun bash task &
while :; do sleep 0.3; done
SCRIPT
id=$(submit -J signalled job)
exists task-ready
show scancel "$id" --signal SIGUSR1
exists task-USR1
show scancel -b -s HUP "$id"
exists shell-HUP
show scancel --name signalled
outcomes "$id"
ls shell-* task-*
show scancel "$id"
show scancel -s USR1 "$id"
