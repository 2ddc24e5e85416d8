"""Fictitious co-play (Strouse et al., 2021): train partners, then a learner that suits them all.

It is also the population trainer from which the other methods derive.
"""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Generator
from typing import Any, ClassVar, NamedTuple

from t2rl import registry
from t2rl.agent import Agent, Model, Policy
from t2rl.agents.parts.acceleration import AccelerationHParams
from t2rl.agents.ppo import PPO
from t2rl.errors import IncompatibleError, UsageError
from t2rl.evaluation import Metrics
from t2rl.hparams import Group, groups_of, hparam
from t2rl.io import console
from t2rl.policies.actor_critic import ActorCritic
from t2rl.problem import Problem
from t2rl.problems.overcooked.hparams import PartnerHParams
from t2rl.problems.overcooked.partners.independent_pairs import IndependentPairs
from t2rl.problems.overcooked.partners.pool import TRAINING
from t2rl.problems.overcooked.partners.population import Entry
from t2rl.problems.overcooked.training.co_play import CoPlayProblem
from t2rl.problems.overcooked.training.cohort import Cohort, Graduates, train_on_workers
from t2rl.problems.overcooked.training.cohort_hparams import CohortHParams
from t2rl.problems.overcooked.training.matchmaker import Matchmaker

_MOST_SHARE_OF_STAGE_1 = 0.8

# For each run, the entries that it must supply.
Recruits = list[list[Entry]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FCPHParams(CohortHParams):
    """The two stages. PPO's own hyperparameters are the learner's, in stage 2."""

    partner_steps: int = hparam(
        1_500_000,
        "Steps of each partner's run; fewer if stage 1 would exceed 80% of train_steps.",
        at_least=1,
    )
    practice_fraction: float = hparam(
        0.0, "The first share of stage 2, which is self-play.", at_least=0, at_most=1
    )


class Intake(NamedTuple):
    """A cohort that stage 1 must train.

    Attributes:
        runs: How many it trains. That may be more than it has recruits, if it selects.
        make: Takes the layout, a run's hyperparameters, `runs`, `steps`, `seed` and `device`.
    """

    title: str
    recruits: Recruits
    runs: int
    make: Callable[..., Cohort]


@registry.register_agent("fcp")
class FCP(Agent):
    """Stage 1 trains whichever partners the pool lacks; stage 2 is PPO with them frozen.

    `train_steps` counts the steps of both stages, and of every partner's run. Another method
    overrides `intakes` to make partners in its own way, or `matchmaker` to draw them so.

    Attributes:
        has_pool: False for a method whose learner meets only copies of itself.
        has_biased_partners: Whether `intakes` trains those of `num_biased_partners`.
    """

    hparam_groups: ClassVar[tuple[Group, ...]] = (FCPHParams, *groups_of(PPO))
    has_pool: ClassVar[bool] = True
    has_biased_partners: ClassVar[bool] = False

    @classmethod
    def check_fit(cls, problem: Problem, model: Model) -> None:
        if not isinstance(problem, CoPlayProblem):
            raise IncompatibleError(
                f"{cls.__name__} trains with partners, and {problem.name} has none. Use a problem "
                f"such as overcooked_simple_{cls.__name__.lower()}."
            )
        PPO.check_fit(problem, model)
        wanted = problem.context.read(PartnerHParams)
        if wanted.num_biased_partners and not cls.has_biased_partners:
            raise UsageError(f"{cls.__name__} has no use for num_biased_partners. HSP has.")
        if cls.has_pool != bool(
            wanted.num_partners or wanted.num_biased_partners or wanted.population
        ):
            raise UsageError(
                f"{cls.__name__} needs partners. Raise num_partners."
                if cls.has_pool
                else f"{cls.__name__} makes its own partners. Set num_partners=0, and name no "
                "population."
            )
        hparams = problem.context.read(FCPHParams)
        values = hparams.partner_values()
        partner_model = registry.model(values["model"])
        runs = min(hparams.partners_at_once, 2)
        pairs = IndependentPairs(problem.layout, partner_model, values, runs=runs)
        PPO.check_fit(pairs, partner_model)

    @classmethod
    def make_policy(cls, problem: CoPlayProblem, model: Model) -> Policy:
        return PPO.make_policy(problem, model)

    def __init__(self, problem: CoPlayProblem, policy: ActorCritic, train_steps: int) -> None:
        self.problem, self.policy, self._train_steps = problem, policy, train_steps
        self._hparams = problem.context.read(FCPHParams)
        self._intakes = [each for each in self.intakes(problem.pool.recruits) if each.recruits]
        self._runs = sum(each.runs for each in self._intakes)
        affordable = int(_MOST_SHARE_OF_STAGE_1 * train_steps / max(self._runs, 1))
        if self._runs and not affordable:
            raise UsageError(f"train_steps={train_steps} is too few for two stages. Raise it.")
        if self._runs and problem.pool.root is None:
            raise UsageError("Stage 1 writes partners to a run directory. Use t2rl.train.")
        self._partner_steps = min(self._hparams.partner_steps, affordable)
        self._recruited = 0
        self._cohort: Cohort | None = None
        self._learner: PPO | None = None
        self._sent: Generator[Graduates, None, None] | None = None

    def intakes(self, recruits: Recruits) -> list[Intake]:
        """Returns the cohorts that supply these recruits: by default, independent self-play."""
        size = self._hparams.partners_at_once
        stacks = [recruits[first:][:size] for first in range(0, len(recruits), size)]
        return [Intake("self-play", each, len(each), Cohort) for each in stacks]

    def matchmaker(self) -> Matchmaker:
        """Returns what gives the learner its partners in stage 2."""
        return Matchmaker(self.problem.partners)

    def by_role(self, recruits: Recruits) -> tuple[Recruits, Recruits]:
        """Returns the recruits that the learner will train with, and the others."""
        met = self.problem.pool.populations[TRAINING].partners
        return [x for x in recruits if x[0] in met], [x for x in recruits if x[0] not in met]

    @property
    def is_learning(self) -> bool:
        return self._learner is not None

    def advance(self) -> Metrics:
        if self._intakes:
            return self._advance_stage_1()
        learner = self._learner or self._begin_stage_2()
        metrics = learner.advance()
        self.step = self._recruited * self._partner_steps + learner.step
        return {"score" if name == "return" else name: value for name, value in metrics.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "partner_steps": self._partner_steps,
            "recruited": self._recruited,
            "cohort": self._cohort and self._cohort.state_dict(),
            "learner": self._learner and self._learner.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Kept, so that a run which is extended adds its steps to stage 2.
        self._partner_steps = state["partner_steps"]
        while self._recruited < state["recruited"]:
            self._recruited += self._intakes.pop(0).runs
        if state["cohort"]:
            self._begin_cohort().load_state_dict(state["cohort"])
        if state["learner"]:
            learner = self._begin_stage_2()
            learner.step = self.step - self._recruited * self._partner_steps
            learner.load_state_dict(state["learner"])

    def close(self) -> None:
        for each in (self._sent, self._learner):
            if each:
                each.close()

    def _maker(self, intake: Intake) -> Callable[..., Cohort]:
        """Returns what makes a cohort, which is the same wherever it is called."""
        console.say(
            f"Stage 1: {intake.runs} {intake.title} runs, of {self._runs} runs in all, "
            f"{self._partner_steps:,} steps each."
        )
        values = self._hparams.partner_values()
        if self.problem.context.read(AccelerationHParams).compile is False:
            values["compile"] = values.get("compile") or False
        return functools.partial(
            intake.make,
            self.problem.layout,
            values,
            runs=intake.runs,
            steps=self._partner_steps,
            seed=self.problem.context.seed_for(f"partners from {intake.recruits[0][0].origin}"),
        )

    def _begin_cohort(self) -> Cohort:
        self._cohort = self._maker(self._intakes[0])(device=self.problem.context.device)
        return self._cohort

    def _advance_stage_1(self) -> Metrics:
        hparams, context = self._hparams, self.problem.context
        if not self._cohort and (hparams.partner_workers or hparams.ray_address):
            device = context.asked_device if hparams.ray_address else context.device
            self._sent = self._sent or train_on_workers(
                [self._maker(each) for each in self._intakes], hparams, device
            )
            graduates = next(self._sent)
            self._enrol(graduates)
            return {
                "partner_score": statistics.fmean(graduates.scores) if graduates.scores else None
            }
        cohort = self._cohort or self._begin_cohort()
        metrics = cohort.advance()
        self.step = self._recruited * self._partner_steps + cohort.step
        if cohort.is_done:
            self._enrol(cohort.graduates())
        shown = {"score": "return", **{each: each for each in ("entropy", "value_loss")}}
        return {f"partner_{name}": metrics[key] for name, key in shown.items()}

    def _enrol(self, graduates: Graduates) -> None:
        pool, intake = self.problem.pool, self._intakes.pop(0)
        for entries, actors in zip(intake.recruits, graduates.actors, strict=True):
            for entry in entries:
                pool.write_actor(entry, actors[entry.stage or "final"])
        if graduates.scores:
            console.say(f"Their final scores: {', '.join(f'{x:.0f}' for x in graduates.scores)}.")
        self._recruited, self._cohort = self._recruited + intake.runs, None
        self.step = self._recruited * self._partner_steps
        if not self._intakes:
            self.close()
            pool.write_populations()
            console.say(f"The partners are in {pool.root}.")

    def _begin_stage_2(self) -> PPO:
        steps = self._train_steps - self._recruited * self._partner_steps
        self.problem.practice_steps = int(self._hparams.practice_fraction * steps)
        self.problem.matchmaker = matchmaker = self.matchmaker()
        self._learner = PPO(self.problem, self.policy, steps)
        partners = f"{len(matchmaker.players)} frozen partners"
        console.say(f"Stage 2: {steps:,} steps with {partners if self.has_pool else 'its copies'}.")
        return self._learner
