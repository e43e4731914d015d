"""Looking into a dataset: its summary, its rows and its soundness."""
