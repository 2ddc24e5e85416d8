"""The loops between matrix products. Tests hold them to autograd.

Outputs and their gradients are [copies, rows, outputs]. What belongs to a sample is flat, in the
order [batch, agents], so sample i is row `i // copies` of copy `i % copies`.
"""

import math

import numpy as np

from t2rl.policies.distributions import LOG_ROOT_TWO_PI
from t2rl.runtime.jit import compiled

NONE, RELU, TANH = range(3)

# Sums may be reordered, but a NaN must stay one, so that a run that diverges is stopped.
kernel = compiled(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})

_ZERO, _ONE, _FLAT_BEYOND = map(np.float32, [0, 1, 9])
# A rational fit of tanh, within 3e-8 up to 9. Unlike libm's, it is vectorised.
_P1, _P2, _P3, _P4 = map(np.float32, [0.1338030546, 3.494743907e-3, 2.059584215e-5, 1.333771461e-8])
_Q1, _Q2, _Q3, _Q4 = map(np.float32, [0.4671362289, 0.0258737372, 3.284280756e-4, 7.769319598e-7])
_FORBIDDEN = np.float32(-1e30)


@kernel
def activate(values: np.ndarray, biases: np.ndarray, kind: int) -> None:
    """Adds `biases` [copies, width] to `values` [copies, rows, width], then the activation."""
    for copy in range(len(values)):
        bias = biases[copy]
        for row in range(values.shape[1]):
            own = values[copy, row]
            if kind == TANH:
                for at in range(len(own)):
                    x = own[at] + bias[at]
                    x = _FLAT_BEYOND if x > _FLAT_BEYOND else x
                    x = -_FLAT_BEYOND if x < -_FLAT_BEYOND else x
                    y = x * x
                    above = _ONE + y * (_P1 + y * (_P2 + y * (_P3 + y * _P4)))
                    own[at] = x * above / (_ONE + y * (_Q1 + y * (_Q2 + y * (_Q3 + y * _Q4))))
            else:
                least = _ZERO if kind == RELU else np.float32(-np.inf)
                for at in range(len(own)):
                    x = own[at] + bias[at]
                    own[at] = least if x < least else x


@kernel
def pull_back(gradients: np.ndarray, values: np.ndarray, of_biases: np.ndarray, kind: int) -> None:
    """Takes `gradients` back through `activate`, which gave `values`, and sums them by column."""
    # A view of each row would cost more than its work.
    slopes, outputs = gradients.reshape(-1), values.reshape(-1)
    if kind == TANH:
        for at in range(len(slopes)):
            slopes[at] *= _ONE - outputs[at] * outputs[at]
    elif kind == RELU:
        for at in range(len(slopes)):
            slopes[at] = slopes[at] if outputs[at] > 0 else _ZERO
    of_biases[:] = 0
    for copy in range(len(values)):
        for row in range(values.shape[1]):
            for at in range(values.shape[2]):
                of_biases[copy, at] += gradients[copy, row, at]


@kernel
def standardize_advantages(
    advantages: np.ndarray, weights: np.ndarray, copies: int, least_spread: float
) -> None:
    """Standardises those of each copy that have a weight, and makes the others 0."""
    for copy in range(copies):
        count, mean, squares = 0.0, 0.0, 0.0
        for sample in range(copy, len(weights), copies):
            count += weights[sample]
            mean += weights[sample] * advantages[sample]
        mean = mean / count if count else 0.0
        for sample in range(copy, len(weights), copies):
            squares += weights[sample] * (advantages[sample] - mean) ** 2
        spread = math.sqrt(squares / (count - 1)) + 1e-8 if count > 1 else 1e-8
        scale = 1 / (least_spread if spread < least_spread else spread)
        for sample in range(copy, len(weights), copies):
            advantages[sample] = (advantages[sample] - mean) * scale * weights[sample]


@kernel
def _clipped(log_ratio: float, advantage: float, clip_range: float) -> tuple[float, float]:
    """Returns a sample's policy loss, and its slope in the log-ratio."""
    gain, ceiling = math.exp(log_ratio) * advantage, advantage + clip_range * abs(advantage)
    return (-ceiling, 0.0) if gain > ceiling else (-gain, -gain)


@kernel
def categorical_loss(
    outputs: np.ndarray,
    gradients: np.ndarray,
    masks: np.ndarray,
    actions: np.ndarray,
    old_log_probs: np.ndarray,
    advantages: np.ndarray,
    weights: np.ndarray,
    log_ratios: np.ndarray,
    clip_range: float,
    entropy_weight: float,
) -> float:
    """Fills `log_ratios` and the first columns of `gradients`. Returns the mean policy loss."""
    copies, rows, count, total = len(outputs), outputs.shape[1], masks.shape[1], 0.0
    logits, masses = np.empty(count, np.float32), np.empty(count, np.float32)
    for row in range(rows):
        for copy in range(copies):
            sample, top, mass, moment = row * copies + copy, _FORBIDDEN, _ZERO, _ZERO
            for at in range(count):
                logits[at] = outputs[copy, row, at] if masks[sample, at] else _FORBIDDEN
                top = logits[at] if logits[at] > top else top
            for at in range(count):
                logits[at] -= top
                masses[at] = np.exp(logits[at])
                mass += masses[at]
                moment += masses[at] * logits[at]
            weight, action = weights[sample], actions[sample]
            log_ratios[sample] = (logits[action] - np.log(mass) - old_log_probs[sample]) * weight
            loss, slope = _clipped(log_ratios[sample], advantages[sample], clip_range)
            total += loss
            for at in range(count):
                chance = masses[at] / mass
                spread = entropy_weight * chance * (logits[at] - moment / mass)
                own = slope * ((at == action) - chance) + spread
                gradients[copy, row, at] = own * (weight / rows)
    return total / (rows * copies)


@kernel
def gaussian_loss(
    outputs: np.ndarray,
    gradients: np.ndarray,
    log_stds: np.ndarray,
    of_log_stds: np.ndarray,
    edges: np.ndarray,
    overshoot_weight: float,
    actions: np.ndarray,
    old_log_probs: np.ndarray,
    advantages: np.ndarray,
    weights: np.ndarray,
    log_ratios: np.ndarray,
    clip_range: float,
    entropy_weight: float,
) -> float:
    """Does what `categorical_loss` does, and fills `of_log_stds` [copies, count] too."""
    copies, rows, count, total = len(outputs), outputs.shape[1], log_stds.shape[1], 0.0
    for copy in range(copies):
        for at in range(count):
            of_log_stds[copy, at] = 0
        for row in range(rows):
            sample, means, slopes = row * copies + copy, outputs[copy, row], gradients[copy, row]
            log_prob, weight = -count * LOG_ROOT_TWO_PI, weights[sample]
            for at in range(count):
                slopes[at] = np.exp(-log_stds[copy, at])
                log_prob -= ((actions[sample, at] - means[at]) * slopes[at]) ** 2 / 2
                log_prob -= log_stds[copy, at]
            log_ratios[sample] = (log_prob - old_log_probs[sample]) * weight
            loss, slope = _clipped(log_ratios[sample], advantages[sample], clip_range)
            total += loss
            for at in range(count):
                distance = (actions[sample, at] - means[at]) * slopes[at]
                beyond = means[at] - min(max(means[at], edges[0, at]), edges[1, at])
                own = slope * distance * slopes[at] + 2 * overshoot_weight * beyond / count
                slopes[at] = own * (weight / rows)
                own = slope * (distance * distance - 1) - entropy_weight
                of_log_stds[copy, at] += own * (weight / rows)
    return total / (rows * copies)


@kernel
def value_loss(
    outputs: np.ndarray,
    gradients: np.ndarray,
    old_values: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    clip_range: float,
    value_weight: float,
) -> float:
    """Fills the last column of `gradients`. Returns the mean loss of the last of `outputs`."""
    copies, rows, total = len(outputs), outputs.shape[1], 0.0
    for row in range(rows):
        for copy in range(copies):
            sample = row * copies + copy
            value, old = np.float64(outputs[copy, row, -1]), old_values[sample]
            error = slope = value - targets[sample]
            if abs(value - old) > clip_range:
                clipped = old + math.copysign(clip_range, value - old) - targets[sample]
                if abs(clipped) > abs(error):
                    error, slope = clipped, 0.0
            total += error * error * weights[sample]
            gradients[copy, row, -1] = 2 * value_weight * slope * weights[sample] / rows
    return total / (rows * copies)


@kernel
def add_squares(gradients: np.ndarray, sums: np.ndarray) -> None:
    """Adds the squares of `gradients` [copies, size] to `sums` [copies]."""
    for copy in range(len(gradients)):
        own, total = gradients[copy], _ZERO
        for at in range(len(own)):
            total += own[at] * own[at]
        sums[copy] += total


@kernel
def adam_step(
    weights: np.ndarray,
    gradients: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    step: np.ndarray,
    scales: np.ndarray,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Moves `weights` [copies, size] as torch's Adam does, by each copy's `scales` * gradient."""
    step[0] += 1
    size = np.float32(rate / (1 - beta1 ** float(step[0])))
    unbias = np.float32(1 / math.sqrt(1 - beta2 ** float(step[0])))
    new1, new2, least = np.float32(1 - beta1), np.float32(1 - beta2), np.float32(epsilon)
    for copy in range(len(weights)):
        weight, gradient, mean, square = weights[copy], gradients[copy], means[copy], squares[copy]
        scale = np.float32(scales[copy])
        for at in range(len(weight)):
            own = gradient[at] * scale
            mean[at] += new1 * (own - mean[at])
            square[at] += new2 * (own * own - square[at])
            weight[at] -= size * mean[at] / (np.sqrt(square[at]) * unbias + least)
