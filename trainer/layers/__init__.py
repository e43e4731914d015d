"""The layers that models share: sparse embeddings and output heads."""
