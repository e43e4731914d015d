"""Choose between the CPU and a GPU, and explain out-of-memory errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gramshard.runtime.errors import GramshardError


def usable_gpus() -> int:
    """Return the number of GPUs that this process can use.

    `device_count` alone asks NVML, which also lists GPUs that an old driver or a fork cannot use.
    """
    return 0 if _cuda_failure() else torch.cuda.device_count()


def choose_device(wanted: str, local_ranks: int = 1) -> str:
    """Return "cpu" or "cuda". Asking for the CPU leaves CUDA uninitialized."""
    if wanted == "cpu":
        return "cpu"
    gpus = usable_gpus()
    if wanted == "cuda" and not gpus:
        raise GramshardError(f"No GPU can be used, so pass --device cpu. ({_cuda_failure()})")
    if wanted == "cuda" and gpus < local_ranks:
        raise GramshardError(
            f"--device cuda needs a GPU for each of {local_ranks} processes, and torch finds "
            f"{gpus}. Lower --nproc, or pass --device cpu."
        )
    return "cuda" if gpus >= local_ranks else "cpu"


@contextmanager
def explaining_gpu_memory(advice: str) -> Iterator[None]:
    """Turn torch's out-of-memory error into a short one that gives `advice`."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        sizes = ". ".join(str(error).split(". ")[:3])  # the rest is about allocator settings
        raise GramshardError(f"The GPU's memory is full. {advice} ({sizes}.)") from error


def _cuda_failure() -> str | None:
    """Return the reason why CUDA cannot start, or None if it can."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # a CPU-only build raises the latter
        return " ".join(str(error).split())
    return None
