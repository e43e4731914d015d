"""The Beam counters that the transforms report."""

from apache_beam.metrics import Metrics

NAMESPACE = "gramshard"


def count(**amounts: int) -> None:
    """Add each amount to the counter of that name."""
    for name, amount in amounts.items():
        Metrics.counter(NAMESPACE, name).inc(amount)
