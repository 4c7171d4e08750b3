says idle sinfo -h -o %t
show sinfo
show sinfo -s
show sinfo -N
part=$(submit -w n1 -c 3 --mem 1G --gres gpu:1 --wrap "$UNTIL_RELEASED")
whole=$(submit --exclusive -w n2 -o whole --wrap "./variables CPUS_ON_NODE JOB_CPUS_PER_NODE; $UNTIL_RELEASED")
running "$part" "$whole"
blocked=$(submit -w n2 --wrap true)
says Resources squeue -h -j "$blocked" -o %r
show sinfo -l
show sinfo -Nl -n n1
show sinfo -o '%10P %.6D %C %F %c %m %G %N'
show sinfo -h -n n1 -O NodeList,GresUsed,AllocMem,StateLong
show sinfo -t idle
scontrol show node n1 | grep -oP '(^| )\K(NodeName|CPUAlloc|CPUTot|Gres|RealMemory|AllocMem|State|Partitions|\w+TRES)=\S*'
scontrol show partition | grep -oP '(^| )\K(PartitionName|Default|MaxTime|Nodes|State|Total\w+|TRES)=\S*'
show scontrol update NodeName=n1 State=DRAIN Reason=Drained
show sinfo -h -o '%N %t %T %E %C'
touch release
ended "$part" "$whole" "$blocked"
says $'n1 drain\nn2 idle' sinfo -h -o '%N %t'
show scontrol update NodeName=n1 State=RESUME
says idle sinfo -h -o %t
files whole
