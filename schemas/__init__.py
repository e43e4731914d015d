"""The stored formats of datasets and models, and the settings that are saved with them."""
