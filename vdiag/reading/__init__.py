"""Bytes to numbered, clean, redacted lines."""
