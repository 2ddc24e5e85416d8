"""The losses of the agents that learn action values. Tests hold them to autograd.

Arrays are laid out as in `kernels`. Twin critics' are [2 * copies, rows, 1], twins side by side.
"""

import math

import numpy as np

from t2rl.agents.fused.kernels import kernel
from t2rl.policies.distributions import LOG_ROOT_TWO_PI, LOG_STD_RANGE

_LEAST_LOG_STD, _MOST_LOG_STD = map(np.float32, LOG_STD_RANGE)


@kernel
def duel(outputs: np.ndarray) -> None:
    """Turns the advantages in `outputs` into action values, by the state's in the last column."""
    count = outputs.shape[2] - 1
    for copy in range(len(outputs)):
        for row in range(outputs.shape[1]):
            total = np.float32(0)
            for at in range(count):
                total += outputs[copy, row, at]
            shift = outputs[copy, row, count] - total / np.float32(count)
            for at in range(count):
                outputs[copy, row, at] += shift


@kernel
def values_of_best(
    values: np.ndarray, preferences: np.ndarray, masks: np.ndarray, out: np.ndarray
) -> None:
    """Fills `out` with the `values` of the allowed actions that `preferences` like best."""
    copies = len(values)
    for row in range(values.shape[1]):
        for copy in range(copies):
            sample, best, top = row * copies + copy, 0, -np.inf
            for at in range(masks.shape[1]):
                if masks[sample, at] and preferences[copy, row, at] > top:
                    best, top = at, preferences[copy, row, at]
            out[sample] = values[copy, row, best]


@kernel
def q_loss(
    values: np.ndarray,
    gradients: np.ndarray,
    actions: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    is_dueling: bool,
    is_huber: bool,
    scale: float,
) -> np.ndarray:
    """Fills `gradients` for `scale` times a loss. Returns that, and the actions' mean value."""
    copies, rows, count = len(values), values.shape[1], values.shape[2] - is_dueling
    loss, total = 0.0, 0.0
    for row in range(rows):
        for copy in range(copies):
            sample = row * copies + copy
            if not 0 <= actions[sample] < count:
                raise ValueError("A remembered action is not one of the policy's.")
            value, share = values[copy, row, actions[sample]], weights[sample] * scale / rows
            error = value - targets[sample]
            slope = (
                (math.copysign(1, error) if abs(error) > 1 else error) if is_huber else 2 * error
            )
            loss += share * (slope * (error - slope / 2) if is_huber else error * error)
            total += value
            for at in range(count):
                gradients[copy, row, at] = -slope * share / count if is_dueling else 0
            if is_dueling:
                gradients[copy, row, count] = slope * share
            gradients[copy, row, actions[sample]] += slope * share
    return _pair(loss / copies, total / (rows * copies))


@kernel
def twin_values(values: np.ndarray, pessimism: float, out: np.ndarray) -> None:
    """Fills `out` with what `rl_math.twin_value` makes of both critics' `values`."""
    copies = len(values) // 2
    for row in range(values.shape[1]):
        for copy in range(copies):
            first, second = values[2 * copy, row, 0], values[2 * copy + 1, row, 0]
            out[row * copies + copy] = (first + second - pessimism * abs(first - second)) / 2


@kernel
def critic_loss(
    values: np.ndarray, gradients: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Fills `gradients`. Returns both critics' mean squared error, and their mean value."""
    copies, rows, loss, total = len(values) // 2, values.shape[1], 0.0, 0.0
    for critic in range(len(values)):
        for row in range(rows):
            sample = row * copies + critic // 2
            error = values[critic, row, 0] - targets[sample]
            gradients[critic, row, 0] = error * weights[sample] / rows
            loss += error * error * weights[sample]
            total += values[critic, row, 0]
    return _pair(loss / values.size, total / values.size)


@kernel
def twin_value_loss(
    values: np.ndarray, gradients: np.ndarray, weights: np.ndarray, pessimism: float
) -> float:
    """Fills `gradients` for minus the mean of `twin_values`, and returns that."""
    copies, rows, loss = len(values) // 2, values.shape[1], 0.0
    for row in range(rows):
        for copy in range(copies):
            first, second = values[2 * copy, row, 0], values[2 * copy + 1, row, 0]
            share = weights[row * copies + copy] / (2 * rows)
            lean = pessimism * np.sign(first - second)
            gradients[2 * copy, row, 0] = share * (lean - 1)
            gradients[2 * copy + 1, row, 0] = share * (-lean - 1)
            loss -= share * (first + second - lean * (first - second))
    return loss / copies


@kernel
def squashed_sample(
    outputs: np.ndarray, noise: np.ndarray, actions: np.ndarray, log_probs: np.ndarray
) -> None:
    """Fills `actions` and `log_probs` as `Squashed.actions_and_log_probs` gives them."""
    copies, size = len(outputs), noise.shape[1]
    for row in range(outputs.shape[1]):
        for copy in range(copies):
            sample, total, bends = row * copies + copy, -size * LOG_ROOT_TWO_PI, 1.0
            for at in range(size):
                log_std, own = _clamped(outputs[copy, row, size + at]), noise[sample, at]
                value = outputs[copy, row, at] + np.exp(log_std) * own
                fade = math.exp(-2.0 * abs(value))
                actions[sample, at] = math.copysign((1 - fade) / (1 + fade), value)
                # Tanh's slope is fade * (2 / (1 + fade)) ** 2. One logarithm serves many factors.
                total += 2 * abs(value) - log_std - own * own / 2
                bends *= (1 + fade) / 2
                if at == size - 1 or at % 512 == 511:
                    total, bends = total + 2 * math.log(bends), 1.0
            log_probs[sample] = total


@kernel
def pull_back_squashed(
    outputs: np.ndarray,
    gradients: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    of_actions: np.ndarray,
    of_log_probs: np.ndarray,
) -> None:
    """Fills `gradients`, given those of what `squashed_sample` gave."""
    copies, size = len(outputs), noise.shape[1]
    for row in range(outputs.shape[1]):
        for copy in range(copies):
            sample = row * copies + copy
            for at in range(size):
                action, log_std = actions[sample, at], outputs[copy, row, size + at]
                of_mean = of_actions[sample, at] * (1 - action * action)
                of_mean += 2 * of_log_probs[sample] * action
                of_log_std = of_mean * np.exp(log_std) * noise[sample, at] - of_log_probs[sample]
                gradients[copy, row, at] = of_mean
                gradients[copy, row, size + at] = of_log_std if _clamped(log_std) == log_std else 0


@kernel
def _clamped(log_std: np.float32) -> np.float32:
    if log_std > _MOST_LOG_STD:
        return _MOST_LOG_STD
    return _LEAST_LOG_STD if log_std < _LEAST_LOG_STD else log_std


@kernel
def _pair(first: float, second: float) -> np.ndarray:
    pair = np.empty(2, np.float32)
    pair[0], pair[1] = first, second
    return pair
