"""The base of models for text problems."""

import torch


class SequenceModel(torch.nn.Module):
    """Predicts each target id from the inputs and the targets before it. Id 0 is padding.

    Its two spaces are `Sequence(Discrete(vocabulary size))`. Without inputs, the first is None.
    A subclass needs only `forward`; `start` and `step` are there to make decoding quick.
    """

    def forward(self, inputs: torch.Tensor | None, previous: torch.Tensor) -> torch.Tensor:
        """Returns logits [batch, time, vocabulary]. `previous` is the targets, after one 0."""
        raise NotImplementedError

    def start(self, inputs: torch.Tensor | None) -> list[torch.Tensor]:
        """Returns what `step` needs. Each tensor's first axis is the batch, which beams reorder."""
        return [] if inputs is None else [inputs]

    def step(
        self, state: list[torch.Tensor], previous: torch.Tensor
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Returns the logits [batch, vocabulary] after `previous`, which grows by one a call."""
        return self(state[0] if state else None, previous)[:, -1], state
