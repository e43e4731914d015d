"""What every part uses: errors, processes, threads, compiled loops, arrays and hashing."""
