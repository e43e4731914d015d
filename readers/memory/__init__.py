"""Tables that a Python program holds in memory, which are read by the same rules as files."""
