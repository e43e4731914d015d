"""Find a user's files and open them, whatever their compression and encoding."""
