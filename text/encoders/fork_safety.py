"""Importing this makes torch safe to use in a forked child."""

import os

import torch

# OpenMP's threads do not survive a fork, so a child that used them would wait forever.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
