# What a script leaves running is ended, and does not keep the job going. A job can submit another.
left=$(submit --wrap 'sleep 900 & echo $! >pid')
outer=$(submit -c 2 --wrap 'sbatch --parsable -J inner -o inner.out --wrap "./variables JOB_NAME JOB_ID" >inner')
outcomes "$left" "$outer"
gone() { ! grep -qs '^State:.[^Z]' "/proc/$(<pid)/status"; }
eventually gone
outcomes "$(<inner)"
files inner.out
