"""The convolutional network of Mnih et al., "Human-level control..." (Nature, 2015)."""

import gymnasium
import torch

from t2rl import registry
from t2rl.envs.pictures import SMALLEST_SIDE, picture_shape
from t2rl.errors import IncompatibleError

_STRIDE = 4
_MOST_PIXEL_VALUE = 255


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
        features = self._blocks(observations)
        for convolution in self.convolutions:
            features = convolution(features).relu_()
        # In the order of memory, so that nothing is copied.
        return self.linear(features.permute(0, 2, 3, 1).flatten(1)).relu_()

    def _blocks(self, pictures: torch.Tensor) -> torch.Tensor:
        """Returns [batch, channels * 16, height / 4, width / 4], stored channels last."""
        channels, height, width, channels_last = self._shape
        if channels_last:
            pictures = pictures.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        rows, columns = height // _STRIDE, width // _STRIDE
        runs = pictures[..., : rows * _STRIDE, : columns * _STRIDE].reshape(
            -1, channels, rows, _STRIDE, columns, _STRIDE
        )
        # Four bytes move faster as one number. ONNX has no such view.
        packs = runs.dtype == torch.uint8 and not torch.compiler.is_exporting()
        if packs:
            runs = runs.contiguous().view(torch.int32)
        blocks = runs.permute(0, 2, 4, 1, 3, 5).flatten(3)
        if packs:
            blocks = blocks.contiguous().view(torch.uint8)
        if blocks.dtype == torch.uint8:
            blocks = blocks.float().mul_(1 / _MOST_PIXEL_VALUE)
        return blocks.permute(0, 3, 1, 2)
