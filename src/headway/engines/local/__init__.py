"""The engine of one machine: a Unix socket in the state folder."""
