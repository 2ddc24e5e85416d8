"""Turns `--device` into a torch device."""

import re

import torch

from t2rl.errors import UsageError


def choose_device(wanted: str) -> str:
    """Returns the torch device for `auto`, `cpu`, `cuda` or `cuda:N`."""
    wanted = wanted.strip().lower()
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", wanted)
    if not match:
        raise UsageError(f"--device={wanted} must be auto, cpu, cuda or cuda:N.")
    if wanted == "cpu":
        return wanted
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if wanted == "auto":
        return "cuda" if count else "cpu"
    if int(match[1] or 0) >= count:
        raise UsageError(
            f"--device={wanted} is not available: torch {torch.__version__} sees {count} CUDA "
            "devices. Use --device=auto, or install a CUDA build of torch on a machine with a GPU."
        )
    return wanted
