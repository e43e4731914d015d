"""What a build determines before its pipeline starts."""
