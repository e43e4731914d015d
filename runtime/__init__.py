"""What long jobs share: worker processes, signals and progress bars."""
