"""Detect a table's delimiter, header, and text and label columns from its first rows."""
