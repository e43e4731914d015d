"""Runs a job's stages on Beam, with retries, resuming and clean-up. It knows nothing of text."""
