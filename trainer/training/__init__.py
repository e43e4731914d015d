"""The training loop, with its set-up, validation, checkpoints and metrics."""
