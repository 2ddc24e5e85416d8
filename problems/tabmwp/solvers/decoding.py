"""Writes a batch of replies token by token, dropping each row as soon as it ends."""

from collections.abc import Sequence

import torch

from t2rl.problems.tabmwp.solvers.base import SolverHParams
from t2rl.problems.tabmwp.solvers.language_models import (
    CausalModel,
    DecodingState,
    Row,
    Seq2SeqModel,
)


def penalised(logits: torch.Tensor, counts: torch.Tensor, hparams: SolverHParams) -> torch.Tensor:
    """Applies OpenAI's two penalties. `counts` says how often each token is in each reply."""
    return logits - hparams.frequency_penalty * counts - hparams.presence_penalty * (counts > 0)


def sample_tokens(
    logits: torch.Tensor, uniforms: torch.Tensor, temperature: float, top_p: float
) -> torch.Tensor:
    """Draws a token for each row of `logits` by inverting its distribution at `uniforms`."""
    probabilities, order = (logits / temperature).softmax(-1).sort(-1, descending=True)
    in_nucleus = probabilities.cumsum(-1) - probabilities < top_p
    cumulative = (probabilities * in_nucleus).cumsum(-1)
    ranks = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:])
    return order.gather(-1, ranks).squeeze(-1)


def decode(
    model: CausalModel | Seq2SeqModel,
    rows: Sequence[Row],
    started: tuple[torch.Tensor, DecodingState],
    seeds: Sequence[int],
    hparams: SolverHParams,
) -> tuple[list[str], int]:
    """Returns each row's reply, which outside a chat is one line, and the number of tokens.

    `started` is what `model.start` returned for the rows.
    """
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    written: list[list[int]] = [[] for _ in rows]
    active = list(range(len(rows)))
    logits, state = started
    counts = torch.zeros_like(logits)
    while True:
        logits = penalised(logits, counts, hparams)
        if hparams.temperature:
            uniforms = torch.stack([torch.rand((), generator=generators[row]) for row in active])
            tokens = sample_tokens(logits, uniforms.to(logits), hparams.temperature, hparams.top_p)
        else:
            tokens = logits.argmax(-1)
        counts[torch.arange(len(active)), tokens] += 1
        going_on = []
        for place, (row, token) in enumerate(zip(active, tokens.tolist(), strict=True)):
            if token in model.end_tokens:
                continue
            written[row].append(token)
            ends_line = not hparams.chat and "\n" in model.tokenizer.decode([token])
            if not ends_line and len(written[row]) < model.reply_limit(rows[row]):
                going_on.append(place)
        if not going_on:
            break
        if len(going_on) < len(active):
            kept = torch.tensor(going_on, device=tokens.device)
            active, tokens, counts = (
                [active[place] for place in going_on],
                tokens[kept],
                counts[kept],
            )
            state.keep_rows(kept)
        logits = model.step(state, tokens)
    texts = [model.tokenizer.decode(tokens, skip_special_tokens=True) for tokens in written]
    replies = [(text if hparams.chat else text.partition("\n")[0]).strip() for text in texts]
    return replies, sum(map(len, written))
