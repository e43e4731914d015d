"""The rows of a dataset, as shard files and in memory."""
