"""The convolutional network of Mnih et al., "Human-level control..." (Nature, 2015)."""

import contextvars
from collections.abc import Callable

import gymnasium
import torch

from t2rl import registry
from t2rl.envs.pictures import SMALLEST_SIDE, picture_shape
from t2rl.errors import IncompatibleError

_STRIDE = 4
MOST_PIXEL_VALUE = 255

# While an agent has set it, it is asked first for a model's features, given its runs of pixels.
SHORTCUT: contextvars.ContextVar[Callable[..., torch.Tensor | None] | None] = (
    contextvars.ContextVar("shortcut", default=None)
)


@registry.register_model
class NatureCNN(torch.nn.Module):
    """Convolutions 32@8x8/4, 64@4x4/2 and 64@3x3/1, then 512 units, with ReLU throughout.

    The first is computed as 2x2/1 over blocks of 4x4 pixels. That is the same function
    with the same number of weights, but its channels fill a CPU's vector registers.
    """

    output_size = 512
    # Bytes are cheaper to rearrange than floats.
    takes_raw_pictures = True

    def __init__(
        self, observation_space: gymnasium.spaces.Box, action_space: gymnasium.Space, hparams: None
    ) -> None:
        super().__init__()
        shape = picture_shape(observation_space)
        if shape is None:
            raise IncompatibleError(
                f"nature_cnn needs pictures of at least {SMALLEST_SIDE}x{SMALLEST_SIDE}, and "
                f"these observations have shape {observation_space.shape}. Use --model=mlp."
            )
        self._shape = shape
        self.convolutions = torch.nn.ModuleList(
            [
                torch.nn.Conv2d(shape.channels * _STRIDE**2, 32, 2),
                torch.nn.Conv2d(32, 64, 4, stride=2),
                torch.nn.Conv2d(64, 64, 3),
            ]
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        rows, columns = ((side // _STRIDE - 5) // 2 - 1 for side in (shape.height, shape.width))
        self.linear = torch.nn.Linear(64 * rows * columns, self.output_size)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        runs = self._runs(observations)
        shortcut = None if torch.compiler.is_compiling() else SHORTCUT.get()
        if shortcut and (known := shortcut(self, runs)) is not None:
            return known
        features = _blocks(runs).permute(0, 3, 1, 2)
        for depth, convolution in enumerate(self.convolutions):
            features = self.activated(depth, convolution(features))
        # In the order of memory, so that nothing is copied.
        outputs = self.linear(features.permute(0, 2, 3, 1).flatten(1))
        return self.activated(len(self.convolutions), outputs)

    def activated(self, depth: int, outputs: torch.Tensor) -> torch.Tensor:
        """Returns what becomes of a layer's outputs, [batch, channels, ...]."""
        return outputs.relu_()

    def _runs(self, pictures: torch.Tensor) -> torch.Tensor:
        """Returns [batch, channels, height / 4, 4, width / 4, 4]."""
        channels, height, width, channels_last = self._shape
        if channels_last:
            pictures = pictures.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        rows, columns = height // _STRIDE, width // _STRIDE
        return pictures[..., : rows * _STRIDE, : columns * _STRIDE].reshape(
            -1, channels, rows, _STRIDE, columns, _STRIDE
        )


def _blocks(runs: torch.Tensor) -> torch.Tensor:
    """Returns [batch, height / 4, width / 4, channels * 16]."""
    # Four bytes move faster as one number. ONNX has no such view.
    packs = runs.dtype == torch.uint8 and not torch.compiler.is_exporting()
    if packs:
        runs = runs.contiguous().view(torch.int32)
    blocks = runs.permute(0, 2, 4, 1, 3, 5).flatten(3)
    if packs:
        blocks = blocks.contiguous().view(torch.uint8)
    return blocks.float().mul_(1 / MOST_PIXEL_VALUE) if blocks.dtype == torch.uint8 else blocks
