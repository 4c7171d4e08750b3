"""Workers joining, going silent, failing their tasks, and being sent away."""
