"""The values that a row has besides its text and its classes: numbers and kept columns."""
