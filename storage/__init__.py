"""Paths on disk and in object storage, and outputs that are written atomically."""
