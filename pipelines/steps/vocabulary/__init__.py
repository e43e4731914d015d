"""Counting n-grams over the training rows, and ranking them into the vocabulary."""
