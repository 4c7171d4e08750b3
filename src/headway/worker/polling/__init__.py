"""Non-blocking ways into an event loop that waits in epoll.

framed_socket   frames from another process, over a Unix socket
mailbox         items from another thread
signals         signals
"""
