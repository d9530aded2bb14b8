"""Logs too long to keep: one scan finds the lines that matter, in bounded memory."""
