"""The Beam job that turns text files into a dataset."""

from gramshard.pipelines.launch import BuildSummary, build

__all__ = ["BuildSummary", "build"]
