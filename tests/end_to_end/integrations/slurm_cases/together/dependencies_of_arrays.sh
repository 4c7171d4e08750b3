first=$(submit -a 1-2 -o /dev/null --wrap "[ \$SLURM_ARRAY_TASK_ID = 1 ] || { $UNTIL_RELEASED; }")
paired=$(submit -a 1-2 -d "aftercorr:$first" -o /dev/null --wrap 'echo paired $SLURM_ARRAY_TASK_ID >>ran')
one=$(submit -d "afterok:${first}_1" --wrap 'echo one >>ran')
all=$(submit -d "afterok:$first" --wrap 'echo all >>ran')
earlier=$(submit -J only --wrap "$UNTIL_RELEASED")
later=$(submit -J only -d singleton --wrap 'echo singleton >>ran')
ended "${paired}_1" "$one"
sort ran
says 'PD Dependency' squeue -h -j "$later" -o '%t %r'
touch release
ended "$paired" "$all" "$earlier" "$later"
sort ran
