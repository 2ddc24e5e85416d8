"""Moves data between the host and a device. Only the way back waits for the device."""

from typing import Any

import numpy as np
import torch

Array = np.ndarray | torch.Tensor

_CPU = torch.device("cpu")
# Below this, drawing on the host is as quick, and gives the same numbers on every device.
_LEAST_NOISE_DRAWN_ON_DEVICE = 4096


def to_device(device: torch.device, value: Any) -> Any:
    """Moves an array, or dicts and tuples of them, each in its own type. None stays None."""
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value)
    elif isinstance(value, tuple):
        return tuple([to_device(device, each) for each in value])
    elif isinstance(value, dict):
        return {key: to_device(device, each) for key, each in value.items()}
    if value is None or (device == _CPU and value.is_cpu):
        return value
    if device.type == "cuda" and value.is_cpu:
        # torch keeps the pinned copy until it has crossed, so the caller may reuse the array.
        return value.contiguous().pin_memory().to(device, non_blocking=True)
    return value.to(device)


def to_host(value: Any) -> Any:
    """Returns a tensor as an array, within dicts and tuples too, and anything else as it is."""
    if isinstance(value, tuple):
        return tuple(map(to_host, value))
    if isinstance(value, dict):
        return {key: to_host(each) for key, each in value.items()}
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else value


def gumbel_noise(like: torch.Tensor, generator: np.random.Generator) -> torch.Tensor:
    """Returns noise for outputs that are on a device."""
    if like.numel() < _LEAST_NOISE_DRAWN_ON_DEVICE:
        return to_device(like.device, generator.gumbel(size=like.shape).astype(np.float32))
    own = torch.Generator(like.device).manual_seed(int(generator.integers(2**62)))
    # A wait of exactly 0 would be infinite noise, which no mask could outweigh.
    return torch.empty_like(like).exponential_(generator=own).clamp_(min=1e-30).log_().neg_()


class DeferredSum:
    """Adds to an array. What is on a device is summed there, and fetched when the sum is read."""

    def __init__(self, start: np.ndarray) -> None:
        self._total = start
        self._on_device: torch.Tensor | None = None

    def add(self, amounts: Array) -> None:
        if isinstance(amounts, np.ndarray):
            self._total += amounts
        elif self._on_device is None:
            self._on_device = amounts.to(torch.float64, copy=True)
        else:
            self._on_device += amounts

    def read(self) -> np.ndarray:
        """Returns the array itself, up to date."""
        if self._on_device is not None:
            self._total += to_host(self._on_device)
            self._on_device = None
        return self._total
