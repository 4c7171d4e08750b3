"""Workers going and returning, and what they are fit for while they stay.

awaiting            until when the tasks of a worker that is out of contact are waited for
loss                giving up those tasks and their worker, and what a dead deputy ran
returns             taking back the attempts of a worker that was given up
regrouping          letting workers that were cut off together all return, before new work
retirement          sending a worker away
suitability         news of a worker's folders, accounts and GPUs
affected_promises   having the promises that rest on a worker checked again
"""
