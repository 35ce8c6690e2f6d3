"""The model folder, and where models come from."""
