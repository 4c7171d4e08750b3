show sbatch --wait -o out --wrap 'echo done; exit 7'
files out
show sbatch -W --parsable -a 1-3 -o /dev/null --wrap 'exit $((SLURM_ARRAY_TASK_ID == 2 ? 5 : 0))'
show sbatch -W -Q --wrap true
