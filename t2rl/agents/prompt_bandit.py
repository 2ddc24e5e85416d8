"""Learns from a solver which shots help, then trains a retriever to find them.

The first stage is a linear bandit with Thompson sampling. It sees the gold answers, so a hundred
prompts are enough to weigh a few measures of a set of shots. The second stage is contrastive, as
in EPR (Rubin et al., arXiv:2112.08633), with those weights in place of the solver.
"""

import copy
import dataclasses
import functools
from typing import Any

import numpy as np
import torch

from t2rl import registry
from t2rl.agent import Agent, build_model
from t2rl.errors import IncompatibleError, UsageError
from t2rl.evaluation import Metrics
from t2rl.hparams import HParamGroup, hparam
from t2rl.io import console
from t2rl.models.sentence_encoder import SentenceEncoder
from t2rl.problem import Problem
from t2rl.prompting import lexical, selector
from t2rl.prompting.examples import Example
from t2rl.prompting.problem import PromptingProblem
from t2rl.prompting.selector import MEASURES, OUTPUTS, Shortlist, ShotSelector
from t2rl.prompting.shot_selection import AnyText

_QUESTIONS_A_TURN = 4
# How far each weight may plausibly be from retrieval's, and a reward from its prediction.
_PRIOR_SPREADS = (0.2, 0.15, 0.3, 0.3, 0.3, 0.07, 0.02)
_REWARD_SPREAD = 0.2
_MOST_EXAMPLES_LEARNT_FROM = 30_000
_MOST_EPOCHS = 10
_TEMPERATURE, _TARGET_TEMPERATURE = 0.1, 0.05
# Words' own weights must learn fast to capture form, and slowly not to memorise a few topics.
_TERM_RATE_SHARES = (0.1, 1)
_MOST_HELD_OUT, _NEIGHBOURS_JUDGED = 500, 24


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptBanditHParams(HParamGroup):
    """How the selector learns. A step is one prompt to the solver."""

    samples_per_question: int = hparam(3, "Sets of shots tried on a question.", at_least=2)
    retriever_updates: int = hparam(
        400, "The most updates of the retriever, which need no solver.", at_least=0
    )
    batch_size: int = hparam(384, "Examples in one of those.", at_least=2, at_most=8192)
    learning_rate: float = hparam(0.02, "Adam's first rate, which falls to zero.", above=0)


def posterior(
    measures: torch.Tensor, rewards: torch.Tensor, questions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the mean and covariance of the weights, by Bayesian regression within questions.

    Args:
        measures: [prompts, measures].
        rewards: [prompts], from 0 to 1.
        questions: [prompts]. Only prompts with the same number are compared.
    """
    is_same = (questions[:, None] == questions).float()
    centring = torch.eye(len(questions)) - is_same / is_same.sum(1)
    inputs, targets = centring @ measures / _REWARD_SPREAD, centring @ rewards / _REWARD_SPREAD
    prior = torch.tensor(_PRIOR_SPREADS).pow(-2).diag()
    covariance = torch.linalg.inv(prior + inputs.T @ inputs)
    start = torch.tensor(selector.RETRIEVAL_WEIGHTS)
    return covariance @ (prior @ start + inputs.T @ targets), covariance


def contrastive_loss(keys: torch.Tensor, utilities: torch.Tensor) -> torch.Tensor:
    """Draws each of `keys` [n, size] to the others of most use to it, by `utilities` [n, n]."""
    targets = (utilities / _TARGET_TEMPERATURE).fill_diagonal_(-1e4).softmax(1)
    logits = (keys @ keys.T / _TEMPERATURE).fill_diagonal_(-1e4)
    return torch.nn.functional.cross_entropy(logits, targets)


@registry.register_agent
class PromptBandit(Agent):
    """Tries sets of shots on the solver. Its last turn trains the retriever."""

    hparam_groups = (PromptBanditHParams, selector.SelectorHParams)
    step_unit = "prompts"

    @classmethod
    def check_fit(cls, problem: Problem, model: object) -> None:
        if not isinstance(problem, PromptingProblem):
            raise IncompatibleError(
                f"prompt_bandit picks examples for prompts; {problem.name} has none."
            )
        if not (isinstance(model, type) and issubclass(model, SentenceEncoder)):
            raise UsageError("prompt_bandit needs the model sentence_encoder, or a subclass of it.")

    @classmethod
    def make_policy(cls, problem: PromptingProblem, model: type[SentenceEncoder]) -> ShotSelector:
        # The problem's own spaces would list every candidate.
        return ShotSelector(problem, build_model(model, problem, spaces=(AnyText(), AnyText())))

    def __init__(self, problem: PromptingProblem, policy: ShotSelector, train_steps: int) -> None:
        self._problem, self._policy, self._train_steps = problem, policy, train_steps
        self._hparams = problem.context.read(PromptBanditHParams)
        # A row for each scored prompt: its turn, its reward and its measures.
        self._trials = torch.empty(0, 2 + len(MEASURES))
        problem.announce_cost(train_steps, len(selector.RETRIEVERS) + 1)
        policy.prepare()

    def advance(self) -> Metrics:
        policy, problem, count = self._policy, self._problem, self._hparams.samples_per_question
        end = min(self.step + count * _QUESTIONS_A_TURN, self._train_steps)
        turns = torch.arange(self.step, end) // count
        pool = problem.training_questions
        questions = [pool[turn % len(pool)] for turn in turns.tolist()]
        belief = torch.distributions.MultivariateNormal(*self._posterior(), validate_args=False)
        shots, measures = [], []
        for question, weights in zip(questions, belief.sample((len(turns),)), strict=True):
            shortlist = self._shortlist(question)
            picks = policy.choose(shortlist, weights)
            shots.append([policy.candidates[shortlist.indices[place]] for place in picks])
            measures.append(_measures_of(shortlist, picks, is_best_last=bool(weights[-1] >= 0)))
        first = problem.context.seed_for("replies") + 1
        draws = range(first + self.step, first + end)
        rewards = torch.as_tensor(problem.rewards(questions, shots, draws)).float()
        trials = torch.column_stack([turns, rewards, torch.stack(measures)])
        self._trials = torch.cat([self._trials, trials[trials.isfinite().all(1)]])

        weights = self._posterior()[0]
        # Being unlike the question is never what helps.
        weights[: OUTPUTS.stop].clamp_(min=0)
        policy.weights.copy_(weights)
        self.step = end
        # Under the name of the validation metric that has the same scale.
        name = "log_likelihood" if problem.rewards_likelihood else "reward"
        own = rewards if problem.rewards_likelihood else (rewards + 1) / 2
        metrics = {
            name: own.nanmean().item() if own.isfinite().any() else None,
            **{f"weight_{n}": w for n, w in zip(MEASURES, weights.tolist(), strict=True)},
        }
        return metrics | (self._train_retriever() if end == self._train_steps else {})

    def _posterior(self) -> tuple[torch.Tensor, torch.Tensor]:
        turns, rewards, measures = self._trials[:, 0], self._trials[:, 1], self._trials[:, 2:]
        if self._problem.rewards_likelihood:
            return posterior(measures, selector.soft_accuracy(rewards), turns)
        return posterior(measures, (rewards + 1) / 2, turns)

    @functools.cached_property
    def _outputs(self) -> torch.Tensor:
        """The output vectors of the first candidates, among which is no validation question."""
        own = self._problem.pools
        count = min(len(own.candidates) + len(own.training), _MOST_EXAMPLES_LEARNT_FROM)
        return self._policy.output_vectors(self._policy.candidates[:count])

    def _shortlist(self, question: Example) -> Shortlist:
        """Returns what retrieval offers, and what it would if it knew the gold answer."""
        policy, gold = self._policy, self._policy.output_vectors([question])
        (feature,) = policy.model.pretrained_features(policy.texts([question]))
        by_meaning = (policy.features @ feature).cpu()
        by_output = lexical.output_likeness(gold, self._outputs).sum((0, 1))
        helpful = policy.best(question, by_output + 0.1 * by_meaning[: len(by_output)])
        shortlist = policy.shortlist(question, feature, by_meaning, helpful)
        outputs = policy.output_vectors(policy.candidates[i] for i in shortlist.indices)
        shortlist.measures[:, OUTPUTS] = lexical.output_likeness(gold, outputs)[:, 0].T
        return shortlist

    def _train_retriever(self) -> dict[str, float]:
        """Keeps the encoder, trained or not, whose neighbours are of most use to held-out ones."""
        policy, model, count = self._policy, self._policy.model, len(self._outputs)
        if not (self._hparams.retriever_updates and policy.weights[OUTPUTS].any() and count >= 10):
            return {}
        terms, features = policy.terms(policy.candidates[:count]), policy.features[:count]
        held_out = min(count // 10, _MOST_HELD_OUT)
        tried = []
        for share in (0, *_TERM_RATE_SHARES):
            model.reset_parameters()
            if share:
                self._descend(features, terms, held_out, share)
            with torch.no_grad():
                keys = model.eval()(features, terms).cpu()
            model.train()
            utilities = self._held_out_utilities(keys, held_out)
            temperature = selector.TEMPERATURES[int(utilities.argmax())]
            tried.append((utilities.max().item(), temperature, copy.deepcopy(model.state_dict())))
        utility, policy.temperature, state = max(tried, key=lambda each: each[0])
        model.load_state_dict(state)
        policy.forget_keys()
        return {"neighbour_utility": utility, "untrained_neighbour_utility": tried[0][0]}

    def _held_out_utilities(self, keys: torch.Tensor, held_out: int) -> torch.Tensor:
        """Returns, for each temperature, the mean use of the neighbour expected to help most."""
        scores = keys[:held_out] @ keys[held_out:].T
        nearest = scores.topk(min(_NEIGHBOURS_JUDGED, scores.shape[1]))
        temperatures, totals = torch.tensor(selector.TEMPERATURES)[:, None], []
        for index, (own, places) in enumerate(zip(*nearest, strict=True)):
            outputs = self._outputs[held_out + places]
            expected = (own / temperatures).softmax(1) @ self._utilities(outputs, outputs)
            totals.append(self._utilities(self._outputs[[index]], outputs)[0, expected.argmax(1)])
        return torch.stack(totals).mean(0)

    def _descend(
        self, features: torch.Tensor, terms: list[np.ndarray], held_out: int, term_rate_share: float
    ) -> None:
        model, hparams, count = self._policy.model, self._hparams, len(terms) - held_out
        updates = min(hparams.retriever_updates, _MOST_EPOCHS * -(-count // hparams.batch_size))
        groups: list[dict[str, Any]] = [
            {"params": model.terms.parameters(), "lr": hparams.learning_rate * term_rate_share},
            {"params": [*model.first.parameters(), *model.last.parameters()]},
        ]
        # Not an Optimization, which has one rate for all its weights.
        optimizer = torch.optim.Adam(groups, hparams.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
        with console.Progress("Training the retriever", updates, "updates") as progress:
            for update in range(updates):
                batch = held_out + torch.randperm(count)[: hparams.batch_size]
                keys = model(features[batch], [terms[i] for i in batch.tolist()])
                utilities = self._utilities(self._outputs[batch], self._outputs[batch])
                optimizer.zero_grad()
                contrastive_loss(keys, utilities.to(keys.device)).backward()
                optimizer.step()
                schedule.step()
                progress.update(update + 1)

    def _utilities(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """Returns how much each output helps with each other, from 0 to 1."""
        weights = self._policy.weights[OUTPUTS].cpu()
        return torch.tensordot(weights / weights.sum(), lexical.output_likeness(first, second), 1)

    def state_dict(self) -> dict[str, Any]:
        return {"trials": self._trials}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trials = state["trials"].cpu()


def _measures_of(shortlist: Shortlist, picks: list[int], *, is_best_last: bool) -> torch.Tensor:
    """Returns the `MEASURES` of a set of shots, which are NaN if it is empty."""
    likeness = shortlist.likeness[picks][:, picks].fill_diagonal_(0)
    redundancy = likeness.sum() / max(len(picks) * (len(picks) - 1), 1)
    return torch.cat([shortlist.measures[picks].mean(0), torch.tensor([redundancy, is_best_last])])
