"""Evaluating a model on a dataset's split or on a labelled file."""
