"""Running gramshard and its peers as whole processes."""

import subprocess
import sys
from pathlib import Path

PEERS = Path(__file__).with_name("peers")


def python(*words):
    """Return what the program prints, or exit with its errors."""
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def ours(*words):
    return python("-m", "gramshard.cli", *words)


def fasttext(labels, *words):
    """On IMDB, 4 dimensions are as accurate as 16 and make a smaller model, and 2 lose accuracy."""
    return python(PEERS / "fasttext_job.py", "--dim", 4 if labels <= 4 else 16, *words)
