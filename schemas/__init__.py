"""The stored formats, of datasets and of models. Imports no other gramshard package."""
