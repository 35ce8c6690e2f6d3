"""Users' manifests, tables and images."""
