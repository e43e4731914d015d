"""Prints docs/settings.md from the settings' declarations. `make docs` runs it."""

import re

from gramshard.schemas.settings import GROUPS

INTRODUCTION = """\
# Settings

<!-- `make docs` generates this page from schemas/settings.py. -->

Each setting is a flag in the shell and a keyword in [Python](api.md). `build` takes the first five
groups, `train` takes the next two, and `run` takes all seven. `score` takes the last group, and
those on reading files, your own step and running the job. `eval` and `predict` take the first group
for their files. A setting that you give overrides that of a [recipe](recipes.md).

In Python, a repeatable setting takes a list, and so do `buckets` and `char_ngrams`. An empty
default means that the setting is off, or that gramshard chooses it from the data."""


def table_row(setting):
    flags = f"`{' '.join(filter(None, [setting.flag, setting.metavar]))}`"
    flags += f", `{setting.off}`" if setting.off else ""
    default = f"`{setting.default}`" if setting.default or setting.default == 0 else ""
    meaning = re.sub(r"--[a-z-]+", r"`\g<0>`", setting.description).replace("|", "\\|")
    return f"| {flags} | `{setting.name}` | {default} | {meaning} |"


print(INTRODUCTION)
for group in GROUPS:
    print(f"\n## {group.TITLE}\n\n{group.__doc__}\n")
    print("| Flag | Keyword | Default | Meaning |\n|---|---|---|---|")
    print(*map(table_row, group.declared()), sep="\n")
