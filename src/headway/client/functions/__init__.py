"""Python functions as tasks. Nothing but this package, in the client and in the task, unpickles.

executor     `headway.Executor`, which makes a job of each `submit` and each `map`
packing      pickling a function and its arguments into a payload
own_modules  the source of the user's own modules, which travels with them
runner       the script of each task: it fetches its call, makes it, and sends a reply
watcher      the thread that hears how far the calls have come
futures      one job's futures, and cancelling them
replies      from how a task ended to a result or an exception
"""
