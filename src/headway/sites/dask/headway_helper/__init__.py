"""The process that holds a site's connection to a Dask cluster.

It runs under the user's Python, 3.10 or later, and may import only that and `distributed`. So its
imports of its own modules are relative.

protocol    what it shares with the adapter
daemon      answering requests, and deciding when to end
pilots      the queue of pilots, and placing them on Dask's workers
grants      what a pilot may offer of its Dask worker
clusters    connecting to a cluster, or making one that is closed to others
scaling     growing and shrinking a cluster that it has made
on_worker   the functions that it sends to Dask's workers
"""
