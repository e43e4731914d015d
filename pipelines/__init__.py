"""The Beam job that turns text files into a dataset."""

from gramshard.pipelines.api import BuildSummary, build

__all__ = ["BuildSummary", "build"]
