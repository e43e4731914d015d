"""Inspecting a dataset: its summary, its rows, its problems and its integrity."""
