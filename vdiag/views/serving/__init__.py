"""The sections of the serving notebook."""
