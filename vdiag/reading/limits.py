"""The reader's limits, all well above real use. docs/inputs.md states them."""

FILES_IN_FOLDER = 2_000
