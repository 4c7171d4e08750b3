"""Deputies: the processes that run a worker's attempts, each under one account, and outlive it.

    pool      the worker's side: starting deputies, and the sockets to them
    loop      a deputy's event loop, which connects its state machine to real processes
    guard     a deputy's parent, which kills what is left if the deputy dies
    sockets   where a deputy listens, and who is at the other end
    startup   the one exchange on a deputy's standard input and output

The program that is started is `headway.worker.deputy`. What is said on the sockets is in
`headway.worker.state.protocol`.
"""
