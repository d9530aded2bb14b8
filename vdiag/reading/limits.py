"""The reader's limits, all well above real use. docs/inputs.md states them."""

KIB = 1 << 10
MIB = 1 << 20

FILES_IN_FOLDER = 2_000

# An input within both of these keeps every line. A longer one is scanned.
WHOLE_BYTES = 4 * MIB
WHOLE_LINES = 40_000

KEPT_LINES = 60_000  # of one input, after glued records were parted
LINE_CHARACTERS = 32_000
RAW_LINE_BYTES = 1 * MIB  # of a scanned input, before anything is parted
JSON_BYTES = 32 * MIB  # one JSON array or object, which has to be held whole
JSON_LINES = 500_000
WRAPPER_LAYERS = 8
COMPRESSION_LAYERS = 2

# Unpacking stops once it is past both: logs shrink 10 to 50 times, and only a bomb 1,000 times.
UNPACKED_BYTES = 512 * MIB
UNPACKED_RATIO = 500
