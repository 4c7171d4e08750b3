"""The standard output and standard error of attempts.

pipes      reading every attempt's pipes as they become ready
capture    one stream, from its pipe to memory or to a log
logs       whether a log is written in the state folder, or shipped
shipping   sending logs to a server whose files this deputy cannot write
"""
