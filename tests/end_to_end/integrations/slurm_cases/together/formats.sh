script job <<<"$UNTIL_RELEASED"
busy=$(submit -J a-rather-long-name -A root --qos normal --comment 'a b' --wckey key -N 2 -n 4 -c 2 --mem 1500 -t 1-2 job x y)
held=$(submit -J held -H -c 2 --mem-per-cpu 1G -t 90 -x n2 -o 'held-%j.out' -e error.log --no-requeue job)
later=$(submit -J later -b now+2hours -t 15 --mem 100 job)
running "$busy"
says BeginTime squeue -h -j "$later" -o %r
show squeue -j "$held,$later"
show squeue -l -j "$held"
show squeue --start -j "$held,$later"
show squeue -j "$busy" -o '%a|%A|%C|%D|%e|%F|%g|%G|%i|%j|%k|%K|%l|%m|%N|%o|%P|%q|%r|%R|%S|%t|%T|%u|%U|%v|%V|%w|%Z'
show squeue -h -j "$held" -o '%b|%B|%c|%C|%e|%E|%f|%k|%L|%m|%M|%n|%N|%Q|%S|%x|%y'
show squeue -j "$busy" -o '>%8i|%.8i|%3j|%.3T and %25j.'
show squeue -j "$busy" -O 'JobID,Name:5,State:.10|,NumTasks:,tres-alloc:50,cpus-per-task'
show squeue -h -j "$held" -O 'StdErr:|,StdIn:|,Requeue:'
SQUEUE_FORMAT='%j %t' show squeue -j "$busy"
show squeue -h -u "$(id -un)" -n held,later -p main -S -j -o %j
show squeue -h --me -w n2 -j "$busy,$held" -o %j
show squeue -h -p other -j "$busy"
keys='JobId|JobName|UserId|JobState|Reason|Dependency|Requeue|BatchFlag|TimeLimit|StartTime|EndTime|Partition'
keys+='|ExcNodeList|NodeList|NumCPUs|NumTasks|CPUs/Task|TRES|MinMemory\w+|Command|WorkDir|StdErr|StdIn|StdOut'
for id in "$busy" "$held"; do scontrol show job "$id" | grep -oP "(^| )\K($keys)=\S*"; done
scancel "$busy" "$held" "$later"
