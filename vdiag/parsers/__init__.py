"""Lines to facts."""
