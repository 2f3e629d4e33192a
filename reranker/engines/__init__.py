"""What an engine is, how the config and the cluster resolve to engines, and how each kind is searched."""
