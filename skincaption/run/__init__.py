"""Training from a manifest: what is asked for, the plan, the run folder and the runner. And `export`."""
