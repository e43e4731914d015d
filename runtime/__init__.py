"""Shared utilities: errors, processes, threads, compiled loops, arrays and hashing."""
