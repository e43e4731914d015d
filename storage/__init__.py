"""Paths on disks and in object storage, and outputs that appear whole or not at all."""
