"""A long run of mixed work on real workers, while the parts of the cluster are killed at random.

work     what two users submit, and what each task writes down about itself
judge    whether the promises were kept, by those notes and the files that tasks left
"""
