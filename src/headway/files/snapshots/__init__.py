"""Frozen copies of a user's folder, and the way back for what tasks write in them.

operations   what the server and the workers ask for, each run under the job's account
manifest     the list of a snapshot's files
selection    which files of a folder are frozen, and the limits on those
store        storing files by content, and freeing them
tree         the folder in which a job's attempts run, from its building to its removal
record       what is known about a tree between two operations
mirror       the links between a tree and the user's folder
copies       writing a task's changes to a frozen file back
places       where each thing that a task writes belongs, and whether it may replace what is there
git_exclude  hiding the links in the user's folder from git

All of it lies in a hidden folder inside the user's own. So only an account that can read the
originals can read what is stored, and whatever a task writes is on the user's disk at once.

    .headway-snapshots-UID/CLUSTER/
        objects/DIGEST      each file, and each manifest
        digests             the digest that each file had when it was last read
        exports/ID/DIGEST   hard links to one snapshot's objects
        jobs/N/tree/        job N's copy of the files, with links to all that is not frozen
        jobs/N/record       see `record`
        jobs/N/tickets      the attempts that are in the tree
        jobs/N/written      the paths that its tasks have written, for other jobs to read
"""
