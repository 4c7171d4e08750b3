"""Workers going, and what they are fit for while they stay.

loss                when a worker that is out of contact is given up, and its tasks with it
retirement          sending a worker away
suitability         news of a worker's folders, accounts and GPUs
affected_promises   having the promises that rest on a worker checked again
"""
