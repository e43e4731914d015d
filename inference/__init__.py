"""Predicting with a trained model, and evaluating it. Nothing here imports torch."""
