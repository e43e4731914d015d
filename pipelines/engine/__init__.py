"""Runs the stages of any job on Beam, with retries, resuming and clean-up."""
