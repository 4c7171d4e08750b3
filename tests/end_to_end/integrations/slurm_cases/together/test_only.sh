show sbatch --test-only -J only-a-test -c 2 -w n2 --wrap 'touch ran' | sed -E 's/Job [0-9]+ /Job N /'
status sbatch --test-only -c 999 --wrap true
show squeue -h -t all -n only-a-test
[[ ! -e ran ]]
