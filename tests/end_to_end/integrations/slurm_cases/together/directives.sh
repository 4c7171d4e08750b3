cat >job <<'SCRIPT'
#!/bin/bash

# A comment, and a blank line, do not end the directives.
#SBATCH --job-name="two words"
#SBATCH -c2 -t 0-6   # both on one line
#SBATCH --mem 1g
##SBATCH --ntasks=5
#SBATCH --comment='it is "quoted"'
#SBATCH --out=first.out
#SBATCH --mail-type=NONE --mail-user=ann@example.org
./variables JOB_NAME CPUS_PER_TASK MEM_PER_NODE NTASKS
printf '[%s]\n' "$@" '{job} {index} {} %j'
SCRIPT
first=$(submit job 'a b' '' --time=1 '$HOME {index}')
second=$(submit -c 3 -J line -o second.out --mem=300 job)
third=$(SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=90 submit -o third.out job)
printf '#!/bin/sh\n./variables NTASKS\n#SBATCH --ntasks=3\n' >late
fourth=$(submit -o late.out late 2>/dev/null) # Headway warns of a directive after a command.
ended "$first" "$second" "$third" "$fourth"
files first.out second.out third.out late.out
show squeue -h -t all -S i -j "$first,$second,$third" -o '%j|%l|%C|%m|%k|%T'
