"""The stages of a build. Each task is a plain function that reads and writes work files."""
