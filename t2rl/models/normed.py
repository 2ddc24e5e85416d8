"""Models with layer normalisation, which keeps Q-learning stable without a target network."""

import gymnasium
import torch

from t2rl import registry
from t2rl.errors import IncompatibleError
from t2rl.models.mlp import MLP
from t2rl.models.nature_cnn import NatureCNN

_GRID_CHANNELS, _GRID_KERNEL = 16, 3


@registry.register_model("normed_mlp")
class NormedMLP(MLP):
    """An `mlp` that standardises each layer's outputs before their activation."""

    is_stackable = True

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        features = observations.flatten(-self._rank)
        for layer in self.layers:
            features = layer(features)
            features = self._activation(torch.layer_norm(features, features.shape[-1:]))
        return features


@registry.register_model("normed_cnn")
class NormedCNN(NatureCNN):
    """A `nature_cnn` that normalises the channels at each place."""

    def __init__(
        self, observation_space: gymnasium.spaces.Box, action_space: gymnasium.Space, hparams: None
    ) -> None:
        super().__init__(observation_space, action_space, hparams)
        self.norms = torch.nn.ModuleList(map(torch.nn.LayerNorm, (32, 64, 64, self.output_size)))

    def activated(self, depth: int, outputs: torch.Tensor) -> torch.Tensor:
        return self.norms[depth](outputs.movedim(1, -1)).relu().movedim(-1, 1)


@registry.register_model("normed_grid_cnn")
class NormedGridCNN(torch.nn.Module):
    """MinAtar's network, for a small grid with its channels last: 16@3x3, then 128 units."""

    output_size = 128

    def __init__(
        self, observation_space: gymnasium.spaces.Box, action_space: gymnasium.Space, hparams: None
    ) -> None:
        super().__init__()
        shape = observation_space.shape
        if len(shape) != 3 or min(shape[:2]) < _GRID_KERNEL:
            raise IncompatibleError(
                f"normed_grid_cnn needs [rows, columns, channels] of at least 3x3, and these "
                f"observations have shape {shape}. Use --model=normed_mlp."
            )
        places = (shape[0] - _GRID_KERNEL + 1) * (shape[1] - _GRID_KERNEL + 1)
        self.convolution = torch.nn.Conv2d(shape[2], _GRID_CHANNELS, _GRID_KERNEL)
        self.rest = torch.nn.Sequential(
            torch.nn.LayerNorm(_GRID_CHANNELS),
            torch.nn.ReLU(),
            torch.nn.Flatten(),
            torch.nn.Linear(places * _GRID_CHANNELS, self.output_size),
            torch.nn.LayerNorm(self.output_size),
            torch.nn.ReLU(),
        )

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.rest(self.convolution(observations.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
