"""Training from a manifest: the run folder, and one recipe for each stage."""
