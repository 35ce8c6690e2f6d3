"""A slide's pixels and scale, whatever its file format."""
