"""CrossQ (Bhatt et al., arXiv:1902.05605): SAC with batch renormalisation and no target networks.

Unlike the paper's, the actor is the model as it is written, with no normalisation added.
"""

from typing import Any

import torch

from t2rl import registry
from t2rl.agents.parts.acceleration import FusedHParams
from t2rl.agents.sac import Actions, SoftActorCritic
from t2rl.envs import trees
from t2rl.policies.critics import CriticHParams
from t2rl.policies.network import Tensors
from t2rl.policies.off_policy import CrossQPolicy


@registry.register_agent("crossq")
class CrossQ(SoftActorCritic):
    """Bootstraps from the critics themselves."""

    hparam_groups = (CriticHParams, FusedHParams)
    policy_class = CrossQPolicy

    def _values(
        self, inputs: Tensors, actions: Actions, next_inputs: Tensors, next_actions: Actions
    ) -> tuple[torch.Tensor, torch.Tensor]:
        # Remembered actions and the policy's present ones differ. In one batch they share their
        # statistics, so that neither is out of distribution for the normalisation.
        values = self._critics(
            trees.map_leaves(_joined, inputs, next_inputs),
            None if actions is None else _joined(actions, next_actions),
        )
        before, after = values.chunk(2, 1)
        return before, after.detach()


def _joined(*halves: Any) -> torch.Tensor:
    return torch.cat(halves)
