"""Time `gramshard build` beside the tutorial's way, as whole processes.

python benchmarks/build_speed.py TRAIN TEST [--rounds 3]
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import print_ratios, time_in_turns

from gramshard.schemas.dataset import Dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "dataset")
        ours = ["-m", "gramshard.cli", "build", args.train, "--test", args.test]
        commands = {
            "gramshard build": [*ours, "-o", output, "--overwrite"],
            "the tutorial's way": [
                Path(__file__).with_name("tutorial_build.py"),
                args.train,
                args.test,
            ],
        }
        contenders = {
            name: partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)
            for name, words in commands.items()
        }
        seconds = time_in_turns(contenders, args.rounds)
        print_ratios(seconds, sum(split.rows for split in Dataset(output).manifest.splits.values()))


if __name__ == "__main__":
    main()
