"""The live server: it drives the scheduler with a real clock, store and engine, over HTTP."""
