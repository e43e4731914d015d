"""Pretrained encoders from Hugging Face. These modules import torch, and are loaded on demand."""
