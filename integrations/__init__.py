"""Adapters for other frameworks. Each module imports its own framework, which is an extra."""
