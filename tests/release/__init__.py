"""What a release has promised: its public surface, and the state that it has stored.

`python -m tests.release.surface` adds what is new to `surface.txt`, and takes nothing away.
`python -m tests.release.stored` does the same for the stored fields, in `stored.txt`.
`python -m tests.release.state` makes the folder of a new state format. An old one never changes.
"""
