"""Compiled loops and hash tables over strings and ids."""
