"""Users' files as Arrow batches of text and label, for building, evaluating and predicting."""
