"""The Python client, on which the command line is built too."""
