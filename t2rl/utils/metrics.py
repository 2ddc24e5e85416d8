"""The scores of text problems."""

import collections
import math
from collections.abc import Sequence


class Metrics:
    """The names that `eval_metrics` returns."""

    ACC = "accuracy"
    ACC_TOP5 = "accuracy_top5"
    ACC_PER_SEQ = "accuracy_per_sequence"
    NEG_LOG_PERPLEXITY = "neg_log_perplexity"
    EXACT_MATCH = "exact_match"
    APPROX_BLEU = "approx_bleu_score"


# The first are of each token given the true ones before it; the others, of a searched output.
OF_PREDICTION = (Metrics.ACC, Metrics.ACC_TOP5, Metrics.ACC_PER_SEQ, Metrics.NEG_LOG_PERPLEXITY)
OF_OUTPUT = (Metrics.EXACT_MATCH, Metrics.APPROX_BLEU)
ALL = (*OF_OUTPUT, *OF_PREDICTION)

_BLEU_ORDERS = (1, 2, 3, 4)


def bleu(outputs: Sequence[Sequence[int]], references: Sequence[Sequence[int]]) -> float:
    """Returns corpus BLEU over ids, from 0 to 1, unsmoothed.

    An order of n-grams that no output is long enough to have is left out.
    """
    precisions = []
    for order in _BLEU_ORDERS:
        matches = total = 0
        for output, reference in zip(outputs, references, strict=True):
            made = _grams(output, order)
            matches += (made & _grams(reference, order)).total()
            total += made.total()
        if total:
            precisions.append(matches / total)
    if not precisions:
        return 0.0
    shortfall = max(sum(map(len, references)) / sum(map(len, outputs)) - 1, 0)
    return math.prod(precisions) ** (1 / len(precisions)) * math.exp(-shortfall)


def _grams(ids: Sequence[int], order: int) -> collections.Counter[tuple[int, ...]]:
    return collections.Counter(zip(*(ids[start:] for start in range(order)), strict=False))
