"""The HTTP server behind `gramshard serve`. It needs the `serve` extra."""
