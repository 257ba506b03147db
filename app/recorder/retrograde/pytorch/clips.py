"""PyTorch's functions that clip gradients."""

import os

import torch

CLIPPING_FILE = os.path.join(os.path.dirname(torch.__file__), "nn", "utils", "clip_grad.py")
THRESHOLD_NAMES = ("max_norm", "clip_value")
