options=(-A root --qos normal -t 30 --mem 300 -w n1)
good=$(submit "${options[@]}" -J good --wrap true)
bad=$(submit "${options[@]}" -J a-rather-long-name --comment 'a b' -c 2 --wrap 'exit 3')
killed=$(submit "${options[@]}" -J killed --wrap 'kill -KILL $$')
cancelled=$(submit "${options[@]}" -J cancelled --wrap 'touch begun; exec sleep 900')
unstarted=$(submit "${options[@]}" -J unstarted -H --wrap true)
all=$good,$bad,$killed,$cancelled
exists begun
scancel "$cancelled" "$unstarted"
accounted "$good" "$bad" "$killed" "$cancelled" "$unstarted"
show squeue -j "$good"
show squeue -t all -S i -j "$all" -o '%i %t %T %r %R %N'
show squeue -h -t F,cancelled -S -i -j "$all,$unstarted" -o '%i %T'
show squeue -h -t all -S i -j "$bad,$killed" -O JobID,exit_code
show sacct -j "$all"
show sacct -nP -j "$unstarted" -o JobID,State,ExitCode,NodeList,Elapsed,AllocNodes
show sacct -b -p -j "$bad"
show sacct -X -j "$all" -s F -o jobid%-7,state%4,user,jobname%-20,time,nodel
show sacct -P --delimiter=';' -j "$bad" \
    -o JobID,JobIDRaw,Comment,NCPUS,NNodes,NTasks,ReqMem,ReqTRES,AllocTRES,Submit,Start,End,TimelimitRaw,WorkDir,QOS,UID,Group,Cluster
show sacct -nP -j "$bad.batch" -o JobID,JobName
show sacct -nX -j "$bad" --units=G -o ReqMem
next_second
show sacct -nXP --name killed,good -S now-1hour -E now -o JobName,State
show sacct -nXP -j "$good" -S now+1hour -E now+2hours
scontrol -o show job "$bad" | grep -oE '\b(JobState|Reason|ExitCode|Restarts|NodeList)=\S*'
