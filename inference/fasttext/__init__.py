"""The supervised models that fastText writes, read and run without fastText."""
