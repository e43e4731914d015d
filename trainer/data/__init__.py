"""Streaming a dataset's shards as shuffled batches."""
