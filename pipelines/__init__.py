"""The Beam jobs: `build` turns text files into a dataset, and `score` filters a corpus."""

from gramshard.pipelines.api import BuildSummary, build
from gramshard.pipelines.scoring.api import ScoreSummary, score

__all__ = ["BuildSummary", "ScoreSummary", "build", "score"]
