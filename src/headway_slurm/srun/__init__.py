"""srun: run a command as a number of tasks, within a job or in one of its own.

Slurm's *step* is all the tasks of one srun. Each of its tasks is one of Headway's steps.

command      the stages of one srun, in order
options      its options, and the variables that stand for them
allocation   the job that it runs in
own_job      making that job, when there is none
shape        what a step asks for
layout       which nodes, CPUs and GPUs it gets of those that are free
claims       waiting until they are free
environment  the variables of each task
multi_prog   the command of each task, with `--multi-prog`
launch       starting the tasks
routes       where their streams lead
stdin        copying input to them
output       copying their output
pmi          joining them into one MPI job
supervisor   following them to their end
events       what the main thread waits for, signals included
watcher      ending them if srun is killed
programs     what srun runs on the job's nodes
"""

from headway_slurm.srun.command import main

__all__ = ["main"]
