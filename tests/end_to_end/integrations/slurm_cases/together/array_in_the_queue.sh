id=$(submit -J sweep -a 0-9%2 -o /dev/null --wrap "$UNTIL_RELEASED")
running "${id}_0" "${id}_1"
says JobArrayTaskLimit squeue -h -j "$id" -t PD -o %r
show squeue -j "$id" -t PD
show squeue -h -j "$id" -S t,i -o '%i %F %K %t'
squeue -h -r -j "$id" -o '%i %t' | sort
show squeue -h -j "${id}_8" -o '%i %t'
show squeue -h -j "${id}_8,${id}_9" -o '%i %t'
show scancel "${id}_3" "${id}_[5-6]"
show squeue -h -j "$id" -t PD -o %i
show scancel -t PENDING "$id"
says $'R\nR' squeue -h -j "$id" -o %t
show scancel "${id}_0"
ended "${id}_0"; touch release
outcomes "${id}_0" "${id}_1"

even=$(submit -H -a 1-19:2 --wrap true)
few=$(submit -H -a 1-7:3,8 --wrap true)
show squeue -h -S i -j "$even,$few" -o '%i %r'
says "${even}_[1-19:2]|PENDING|None assigned" sacct -nP -j "$even" -o JobID,State,NodeList
scancel "$even" "$few"
