"""Frozen, typed records. Sizes are integer bytes, and unknown is None."""
