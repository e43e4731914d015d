"""Finding a user's files and opening them, whatever their compression and encoding."""
