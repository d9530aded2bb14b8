"""A live machine to the same facts that the parsers read from text."""
