"""Saving predictions beside the input's own columns."""
