"""Finds near-duplicates: proposes pairs of rows, verifies them, and joins them into groups."""
