# The very queries that clients make.
name=0a1b2c3d-run
done=$(submit -J "$name" --comment rule -w n1 --wrap 'exit 1')
held=$(submit -J "$name" -H -a 0-4%2 --wrap true)
accounted "$done"
says PENDING sacct -nXP -o State -j "$held"
show sacct -o JobID,State,NodeList --parsable2 -j "$done" -j "$held"       # submitit
show sacct -X --noheader --format=jobid,state%20 --job "$done"             # Parsl
show squeue --noheader --format='%i %t' --job "$done,$held"
squeue --noheader -o '%i %t' -t all -u "$(id -un)" | grep -E "^($done|$held)" # Nextflow
show squeue -h -j "$held" -o '%T %B'                                       # batchspawner
squeue --user="$(id -un)" --states=PD --noheader --format=%i -r | grep "^$held" # batchtools
show sinfo -o %P                                                           # Snakemake
show squeue '--format=%i|%T' --states=all --noheader --name "$name"
show sacct -j "$done.0" --format=Reason --noheader
show sacct -j "$done" -n -X -o nodelist%-256
status sacct -nu "$(id -un)" -o Account%256 '|' tail -1
show scancel "$held" --clusters=all
single=$(submit -J "$name-2" --wrap true)
accounted "$single"; next_second
sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State \
    --starttime "$(date -d '2 days ago' +%Y-%m-%dT%H:00)" --endtime now --name "$name-2"
