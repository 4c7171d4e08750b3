"""The state on disk: one SQLite file, which only the server opens."""
