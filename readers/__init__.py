"""Read users' files as Arrow batches of text and labels, to build, evaluate or predict."""
