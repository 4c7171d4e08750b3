id=$(submit -H -t 10 --mem 100 --wrap "$UNTIL_RELEASED")
show scontrol update "JobId=$id" TimeLimit=1:30:00 MinMemoryNode=200
show scontrol update job "$id" TimeLimit=+15
show squeue -h -j "$id" -o '%T %r %l %m'
show scontrol suspend "$id"
show scontrol release "$id"
running "$id"
show scontrol resume "$id"
show scontrol suspend "$id"
says S squeue -h -j "$id" -o %t
show scontrol resume "$id"
says R squeue -h -j "$id" -o %t

# A hold keeps elements from starting, and lets those that run go on.
array=$(submit -a 1-3%1 -o /dev/null --wrap "$UNTIL_RELEASED")
running "${array}_1"
show scontrol uhold "$array"
touch release
ended "$id" "${array}_1"
show squeue -h -j "$array" -o '%i %t %r'
scontrol release "$array" 2>/dev/null || true # Slurm complains of the element that has ended.
outcomes "$id" "$array"
show scontrol hold "$id"
show scontrol update "JobId=$id" TimeLimit=5
