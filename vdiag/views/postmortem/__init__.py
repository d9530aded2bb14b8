"""The sections of the postmortem notebook."""
