# The script comes from a file, from stdin or from --wrap, and is copied as it is submitted.
script job <<<'echo original'
show sbatch -H -o copied.out job
copied=$(awk '{print $4}' .stdout)
echo 'echo changed' >job
scontrol release "$copied"
piped=$(printf '#!/bin/sh\n#SBATCH -o piped.out\necho piped; cat\n' | submit)
wrapped=$(submit -o wrapped.out --wrap 'echo "$SLURM_JOB_NAME" | tr a-z A-Z; echo error >&2')
printf '#!/usr/bin/awk -f\n#SBATCH -o awk.out\nBEGIN { print "awk", ARGV[1] }\n' >job.awk
other=$(submit job.awk word)
mkdir sub; echo fed >sub/input
moved=$(submit -D sub -i input -o moved.out --wrap 'pwd; echo "$SLURM_SUBMIT_DIR"; cat')
outcomes "$copied" "$piped" "$wrapped" "$other" "$moved"
files copied.out piped.out wrapped.out awk.out sub/moved.out
