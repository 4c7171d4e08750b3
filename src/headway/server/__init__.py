"""The live server: it drives the scheduler with a real clock, store and engine, over HTTP.

__main__      the server's process
lifecycle     opening the state, serving, and stopping
restart       becoming a server of what is installed now
driver        the loop around the scheduler: decide, commit, and then send
forks         running long checks and dry runs in a forked copy of the server
pacing        doing long work on the store in slices
gate          keeping each worker that joined to what its ticket admits
file_permits  which files such a worker may read and write
config        `config.toml`, and loading users' own policies
ownership     one server for each state folder

api/          the HTTP routes, authentication and listeners
services/     what those routes do
submission/   checking a submission, and turning it into a job
views/        what users see of the scheduler's state
background/   work that follows from workers' reports and the scheduler's decisions
"""
