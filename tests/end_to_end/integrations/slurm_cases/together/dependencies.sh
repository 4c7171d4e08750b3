after() { submit -J "$1" -d "$2" --kill-on-invalid-dep=yes -o /dev/null --wrap "echo $1 >>ran"; }
good=$(submit --wrap "$UNTIL_RELEASED")
bad=$(submit --wrap "$UNTIL_RELEASED; exit 1")
ids=(
    "$(after ok-good "afterok:$good")"
    "$(after ok-both "afterok:$good:$bad")"
    "$(after notok-bad "afternotok:$bad")"
    "$(after notok-good "afternotok:$good")"
    "$(after any "afterany:$bad,afterok:$good")"
)
ended "$(after begun "after:$good")"
files ran
says Dependency squeue -h -j "${ids[4]}" -o %r
show squeue -h -S i -j "${ids[0]},${ids[4]}" -o '%j %T %R %E'
touch release
ended "${ids[@]}"
squeue -h -t all -S i -j "$(IFS=,; echo "${ids[*]}")" -o '%j %T'
sort ran
status sbatch -d "sideways:$good" --wrap true
