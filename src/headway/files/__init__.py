"""Access to users' files, for the server and the workers alike.

access        `FileAccess`, the one way to a path that a user has named
operations    the file operations that it runs, directly or in a deputy
watchdog      giving each a thread and a time limit, since a file system may hang
threads       threads that no pool runs out of, and no exit waits for
deputies      running operations in an account's deputies, and being one
accounts      which accounts may be used, and starting a deputy under one
keyring       the keys to users' accounts, and which users share Headway's
loopback_ssh  the way to an account through this machine's sshd
folders       walking, writing, merging and removing folders
freshness     whether a task has written an output
nfs           seeing at once what another machine has written
redirects     the files of `--stdout` and `--stderr`, across attempts
stored_logs   the bounded logs of the state folder
attachment    how far `run` has read a job's logs, so that nothing unread is dropped
payloads      the layout of the file that has a job's function and arguments
probes        whether two hosts share a folder
locations     the names of upload folders, partial outputs and workdirs
protocol      the requests by which files travel between machines
file_server   answering those requests, on each worker and on the server's host
permits       which of those requests a worker may make
fences        checking where a path that a worker has named really leads
cache         a worker's bounded cache of files, by digest
snapshots     frozen copies of a user's folder, and the way back for what tasks write there
"""
