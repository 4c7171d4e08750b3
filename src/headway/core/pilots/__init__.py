"""Borrowing workers: which pilots there should be, and under whose credentials.

    demand        asking for pilots, and withdrawing them
    lifecycle     what sites and workers say of pilots, and how pilots end
    prospects     whether a site's pilots could run a job, and what the site is doing for it
    credentials   the policies that pick the credentials in use

The scheduler sends no order to a site. It stores a pilot as `submitting`, or gives it a `fate`, and
the server makes the site agree. So a server that dies at any point can take up where it was.
"""
