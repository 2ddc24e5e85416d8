"""Brings rewards to a size that networks learn well from, whatever their units.

Neither change here alters which policy is best. Rewards are divided by a positive number. Rewards
such as 100 and 101, which differ little from a large constant, also lose a share `1 - discount` of
`baseline` at each step and all of it at termination, which lowers every value by `baseline`.
"""

import dataclasses

import numpy as np
import torch

from t2rl.agent import State
from t2rl.agents.parts.rollout import Rollout
from t2rl.hparams import HParamGroup, hparam
from t2rl.policies.normalization import RunningMoments
from t2rl.runtime import ranks
from t2rl.runtime.transfers import to_device, to_host

# A mean reward within this many deviations of zero is left as it is: its sign guides exploration.
_DEVIATIONS_KEPT = 5.0
# Below this share of the mean, a spread is only float32's rounding.
_LEAST_SPREAD = 1e-7


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewardHParams(HParamGroup):
    """What is learnt from the rewards. None of it changes the returns that are reported."""

    discount: float = hparam(
        0.99, "The worth of a reward one step later.", at_least=0, at_most=1, aliases=("gamma",)
    )
    normalize_rewards: bool = hparam(
        False, "Divide rewards by their running size, so that units do not matter.", earlier=False
    )
    reward_scale: float = hparam(1.0, "Multiplies the rewards, after that.", above=0)


class RewardStatistics:
    """Running sums over all rewards so far.

    Args:
        discount: The learner's.
    """

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._sums = np.zeros(8)

    def observe(
        self, rewards: np.ndarray, terminated: np.ndarray, present: np.ndarray | None = None
    ) -> None:
        """Adds every rank's rewards.

        Args:
            rewards: [..., agents].
            terminated: Broadcasts with them.
            present: True for the rewards that count. None means all.
        """
        # The share of a constant value that is lost in a step.
        losses = np.broadcast_to(np.where(terminated, 1.0, 1 - self._discount), rewards.shape)
        r, w = (x.ravel() if present is None else x[present] for x in (rewards, losses))
        r = r.astype(np.float64)
        sizes = np.log(abs(r[r != 0]))
        # Not by `@`, after which NumPy's BLAS threads would spin on the other cores.
        products = (r * r).sum(), (r * w).sum(), (w * w).sum()
        sums = np.array([len(r), r.sum(), w.sum(), *products, len(sizes), sizes.sum()])
        ranks.average([torch.from_numpy(sums)])
        self._sums += sums

    def baseline_and_unit(self) -> tuple[float, float]:
        """Returns the constant to take off every value, and the usual size of what is left."""
        count, r, w, rr, rw, ww, nonzero, logs = self._sums.tolist()
        unit = float(np.exp(logs / nonzero)) if nonzero else 1.0
        if not (r and w):
            return 0.0, unit
        value = r / w
        spread = max((rr - 2 * value * rw + value * value * ww) / count, 0) ** 0.5
        kept = _DEVIATIONS_KEPT * spread / abs(r / count)
        if not _DEVIATIONS_KEPT * _LEAST_SPREAD < kept < 1:
            return 0.0, unit
        return value * (1 - kept), unit * kept

    def baseline_and_size(self) -> tuple[float, float]:
        """Returns that constant, and the root mean square of what is left.

        Unlike the usual size, this keeps a rare prize among tiny costs within bounds.
        """
        count, _, _, rr, rw, ww, _, _ = self._sums.tolist()
        baseline, _ = self.baseline_and_unit()
        squares = rr - 2 * baseline * rw + baseline * baseline * ww
        return baseline, (squares / count) ** 0.5 if squares > 0 else 1.0

    def state_dict(self) -> State:
        return {"sums": self._sums}

    def load_state_dict(self, state: State) -> None:
        self._sums = state["sums"].copy()


class ReturnScaler:
    """Divides a rollout's rewards by the spread of the discounted return so far.

    Args:
        discount: The learner's.
    """

    def __init__(self, discount: float) -> None:
        self._discount, self._statistics = discount, RewardStatistics(discount)
        self._moments = RunningMoments(()).double()
        self._returns = np.zeros(())

    def __call__(self, rollout: Rollout) -> torch.Tensor:
        """Returns the rewards to learn from."""
        rewards, terminated, truncated, present = to_host(
            (rollout.rewards, rollout.terminated, rollout.truncated, rollout.present)
        )
        self._statistics.observe(rewards, terminated, present)
        baseline, _ = self._statistics.baseline_and_unit()
        discounts = to_host(rollout.per_move(self._discount))
        rewards = rewards - baseline * np.where(terminated, 1.0, 1 - discounts)
        returns, decays = rewards.copy(), discounts * ~(terminated | truncated)
        carried = self._discount * self._returns
        for own, decay in zip(returns, decays, strict=True):
            own += carried
            carried = own * decay
        self._returns = returns[-1] * ~(terminated | truncated)[-1]
        self._moments.update(*to_device(torch.device("cpu"), (returns, present)))
        # Returns that never differ have no spread to go by.
        spread = max(self._moments.variance.item() ** 0.5, abs(self._moments.mean.item()) / 10)
        return to_device(rollout.rewards.device, (rewards / (spread or 1.0)).astype(np.float32))

    def state_dict(self) -> State:
        moments = self._moments.state_dict(prefix="moments.")
        return {"returns": self._returns, **moments, **self._statistics.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._returns = to_host(state["returns"]).copy()
        names = ("count", "mean", "variance")
        self._moments.load_state_dict({name: state[f"moments.{name}"] for name in names})
        self._statistics.load_state_dict(self._statistics.state_dict() | state)
