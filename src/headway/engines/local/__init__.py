"""The engine of one machine: a Unix socket in the state folder.

engine       the server's end
channel      the worker's end
network      how the local worker reaches files
supervisor   starting the local worker, and killing it
__main__     the local worker's process
sockets      listening on a Unix socket
"""
