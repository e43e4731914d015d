"""The reads and writes of work files that a build's single steps must make one after another.

python benchmarks/serial_reads.py [--parts 250000] [--without-merging]
python benchmarks/serial_reads.py --parts 1024 --s3-delay 0.05

The real steps and their merge stages run on a simulated corpus, in which the other stages' files
are those of a build of a few parts, read again and again. Concurrent requests count as one, and a
merge stage counts as its longest task. The files are tiny, so this shows latency and not bandwidth.
`--s3-delay` times the same chain on a loopback S3 server that delays each request.
"""

import argparse
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

from gramshard.pipelines.engine.job import Job, leave_stage, recording_writes
from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.engine.work_folder import start_work
from gramshard.pipelines.planning.sources import SOURCES_FILE, load_sources
from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import load_plan
from gramshard.pipelines.steps.write_shards import WrittenShard, shard_entry
from gramshard.storage import paths

LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


def run_directly(job, item):
    leave_stage()
    if isinstance(item, Step):
        item.run(job)
    else:
        for task in range(len(item.list_tasks(job))):
            item.run(job, task)


def build_template(folder, root):
    """A build of one read and about eight parts, not yet committed, and its work files' names."""
    rng, words = random.Random(0), [a + b for a in "bcdfg" for b in ("ar", "el", "im", "on")]
    lines = [f"{' '.join(rng.choices(words, k=8))},{'xy'[row % 2]}" for row in range(220)]
    file = folder / "train.csv"
    file.write_text("\n".join(["text,label", *lines, *lines[:9], "no label,", ""]))
    chosen = {"settings": {"max_vocab": 200}, "part_chars": 1_000, "shard_bytes": 10**6}
    prepared = prepare(BuildRequest(files={"train": [file]}, output=root / "out", **chosen))
    with recording_writes() as names:
        start_work(job := prepared.job, prepared.first_files)
        for item in job.workflow(job)[:-1]:
            run_directly(job, item)
    return job, set(names)


def grown(template, parts, merges):
    """A job like the template, whose one read task is repeated until it has about `parts` parts."""
    changes = {"is_small": False, "is_large": merges, "shard_bytes": 24_000, "key": "0" * 16}
    job = template.model_copy(update=changes | {"work": template.work / "grown"})
    sources, reads = load_sources(template), parts // len(load_plan(template).parts)
    return job, sources.model_copy(update={"tasks": sources.tasks * reads})


def write_shard_entries(job, template):
    """Describe each planned shard as a copy of one real shard, so that the rows add up."""
    real, plan = template.load(shard_entry(0), WrittenShard), load_shard_plan(job)
    rows = {name: split.first_rows[-1] for name, split in plan.splits.items()}

    def write(at):
        shard = real.shard.model_copy(update={"rows": rows.pop(plan.shards[at].split, 0)})
        job.save(shard_entry(at), real.model_copy(update={"shard": shard}))

    list(paths.fetch_each(job.work, write, range(len(plan.shards))))


@contextmanager
def standing_in(template, names, clock):
    """Serve the files that no step wrote from the template, and count each read and write."""
    loading, create, written = Job.loading, Job.create, set()
    copies = Counter(LAST_NUMBER.sub("#", name) for name in names)

    def load(job, name):
        clock.requests += 1
        if name in written:
            return loading(job, name)
        count = copies[LAST_NUMBER.sub("#", name)]
        return loading(template, LAST_NUMBER.sub(lambda n: str(int(n[0]) % count), name))

    def write(job, name):
        clock.requests += 1
        written.add(name)
        return create(job, name)

    with patch.object(Job, "loading", load), patch.object(Job, "create", write):
        yield


class Counting:
    """A clock that counts requests in place of seconds."""

    requests = 0

    def measure(self, work, _is_first=True):
        before = self.requests
        work()
        return self.requests - before

    def fetch_each(self, _, fetch, items):
        """Count as many calls as object storage would get at once as the longest of them."""
        items = iter(items)
        while wave := list(islice(items, paths._REQUESTS_AT_ONCE)):
            before, results, ends = self.requests, [], []
            for item in wave:
                self.requests = before
                results.append(fetch(item))
                ends.append(self.requests)
            self.requests = max(ends)
            yield from results

    @contextmanager
    def installed(self):
        real = paths.fetch_each
        with ExitStack() as stack:
            for name, module in list(sys.modules.items()):
                if name.startswith("gramshard.") and vars(module).get("fetch_each") is real:
                    stack.enter_context(patch.object(module, "fetch_each", self.fetch_each))
            yield self


class Timing:
    """A real clock. Only a stage's first task is delayed, since no other reads more."""

    requests = 0

    def __init__(self, relay, delay):
        self._relay, self._delay = relay, delay

    def measure(self, work, is_first=True):
        self._relay.drops = lambda _: time.sleep(self._delay * is_first)
        started = time.monotonic()
        work()
        self._relay.drops = lambda _: False
        return round(time.monotonic() - started, 1) * is_first


def longest_chain(folder, root, clock, parts, merges=True):
    """The cost of each single step and of its merge stage, and the size of the simulated job."""
    template, names = build_template(folder, root)
    job, sources = grown(template, parts, merges)
    unmerged = job.model_copy(update={"is_large": False})
    usual = {item.name for item in job.workflow(unmerged) if not isinstance(item, Step)}
    costs, workflow = {}, job.workflow(job)
    # Parts of the real size would have too many rows for cross-validation folds.
    without_folds = patch("gramshard.pipelines.steps.plan_splits.MOST_FOLDED_ROWS", 0)
    with standing_in(template, names, clock), without_folds:
        job.save(SOURCES_FILE, sources)
        for item in workflow:
            leave_stage()
            if isinstance(item, Step):
                run = getattr(item.run, "func", item.run)
                title = " ".join([run.__name__.strip("_"), *getattr(item.run, "args", ())])
                costs[title] = clock.measure(partial(item.run, job))
            elif item.name == "Write":
                write_shard_entries(job, template)
            elif item.name not in usual:
                tasks = range(len(item.list_tasks(job)))
                costs[item.name] = max(
                    clock.measure(partial(item.run, job, n), not n) for n in tasks
                )
        plan, shards = load_plan(job), load_shard_plan(job).shards
    leave_stage()
    return costs, f"{len(plan.parts):,} parts, {plan.ranges:,} hash ranges, {len(shards):,} shards"


def count_requests(folder, parts, merges=True):
    with Counting().installed() as clock:
        return longest_chain(folder, folder, clock, parts, merges)


def time_on_s3(folder, parts, merges, delay):
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from servers import Relay, s3_environment, seaweedfs

    with seaweedfs(folder, "bucket") as (_, port), Relay(port) as relay:
        os.environ.update(s3_environment(relay.port))
        root, clock = paths.as_path("s3://bucket"), Timing(relay, delay)
        return longest_chain(folder, root, clock, parts, merges)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--parts", type=int, default=250_000, help="250,000 stand for 1 TB")
    parser.add_argument("--without-merging", action="store_true")
    parser.add_argument("--s3-delay", type=float, metavar="SECONDS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder), options.parts, not options.without_merging
        delay = options.s3_delay
        costs, size = count_requests(*given) if delay is None else time_on_s3(*given, delay)
    print(f"{size}: {'serial reads and writes' if delay is None else 'seconds'}")
    for title, cost in [*costs.items(), ("total", round(sum(costs.values()), 1))]:
        print(f"{title:24}{cost:>10,}")


if __name__ == "__main__":
    main()
