"""Text to token ids. Building and serving share this code, so they always agree."""
