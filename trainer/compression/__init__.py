"""Exporting a small copy of a model, by pruning and quantizing it."""
