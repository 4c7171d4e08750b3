"""Every scheduling decision, as one deterministic state machine: see `scheduler`."""
