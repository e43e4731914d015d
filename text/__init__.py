"""The one path from a string to ids, for building and for serving."""
