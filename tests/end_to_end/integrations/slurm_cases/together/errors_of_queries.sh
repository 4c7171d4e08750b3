show squeue -j 999999
show squeue -j 999998,999999
show squeue -j abc
show squeue -t nope
show squeue --nope
show squeue -o %i -O JobID
show sacct -j 999999
show sacct -j abc
show sacct -o nope
show sacct -s nope
show sacct -S nope
show sacct extra
show scancel
show scancel 999999
show scancel abc
show scancel -s NOPE 999999
show scancel -s USR1 999999
show scancel -t nope
show scontrol nope
show scontrol show nope
show scontrol show job 999999
show scontrol show node nope
show scontrol show partition nope
show scontrol hold 999999
show scontrol update JobId=999999 TimeLimit=5
show scontrol update JobId=999999 TimeLimit=soon
show scontrol update JobId=999999 Nope=1
status sinfo -t nope
