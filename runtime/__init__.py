"""What jobs share: processes, threads, compiled loops, signals and progress bars."""
