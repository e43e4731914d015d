"""Whether a model runs on a GPU, and what a user is told when it does not fit there."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gramshard.runtime.errors import GramshardError


def usable_gpus() -> int:
    """`device_count` alone asks NVML, which lists GPUs that an old driver or a fork cannot use."""
    return 0 if _cuda_failure() else torch.cuda.device_count()


def choose_device(wanted: str, local_ranks: int = 1) -> str:
    """`cpu` or `cuda`. Asking for the CPU leaves CUDA uninitialized."""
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
    try:
        yield
    except torch.OutOfMemoryError as error:
        sizes = ". ".join(str(error).split(". ")[:3])  # the rest is on the allocator's settings
        raise GramshardError(f"The GPU's memory is full. {advice} ({sizes}.)") from error


def _cuda_failure() -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # the latter from a build for CPUs alone
        return " ".join(str(error).split())
    return None
