import copy
from unittest import mock

import torch
from absl.testing import parameterized

from t2rl.errors import UsageError
from t2rl.evaluation import Mean
from tests import small_runs
from tests.agents.by_name import advance_to, agent_of, plan_of

SMALL = "hidden_sizes=[4],critic_hidden_sizes=[4],num_envs=2,batch_size=4,learning_starts=20"
SMALL += ",replay_size=500,num_starts=3,start_steps=60,train_steps=400"


def _weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.policy.parameters()).detach()


def _scored(agent, scores):
    """Has every turn of each start end an episode with that start's score."""

    def metrics():
        return {"return": Mean(scores[min((agent.step - 1) // 60, 2)], 1)}

    return mock.patch.object(agent.collector, "metrics", metrics)


class StartsTest(parameterized.TestCase):
    @parameterized.parameters(("sac", (1, 5, 3)), ("td3", (-1, -5, -3)), ("crossq", (1, 2, 3)))
    def test_each_start_is_fresh_and_the_best_goes_on(self, name, scores):
        agent = agent_of("pendulum", f"{name},{SMALL}")
        first, ends = _weights(agent), []
        with _scored(agent, scores):
            for began in (0, 60, 120):
                advance_to(agent, began + 16)
                self.assertTrue(torch.equal(_weights(agent), first))
                self.assertFalse(agent.is_learning)
                self.assertEqual(agent.policy.inputs.moments.count, 16)
                advance_to(agent, began + 60)
                ends.append((_weights(agent), copy.deepcopy(agent.replay.state_dict()["slots"])))
            self.assertLen({tuple(weights.tolist()) for weights, _ in ends}, 3)
            with mock.patch.object(agent, "updates_due", return_value=0):
                agent.advance()
        weights, slots = ends[scores.index(max(scores))]
        self.assertTrue(torch.equal(_weights(agent), weights))
        kept = agent.replay.state_dict()["slots"]["frames"][: len(slots["frames"])]
        self.assertEqual(kept.tolist(), slots["frames"].tolist())
        self.assertEmpty(agent.starts.state_dict()["best"])

    def test_a_short_run_keeps_half_of_its_steps_for_the_winner(self):
        agent = agent_of("pendulum", f"sac,{SMALL}".replace("=400", "=300"))
        advance_to(agent, 300)
        self.assertBetween(agent.starts.began, 60, 64)

    @parameterized.parameters(30, 60, 140, 200)
    def test_a_resumed_run_ends_alike(self, step):
        hparams = f"sac_her,{SMALL}"
        whole, resumed = (agent_of(small_runs.GOALS, hparams) for _ in range(2))
        advance_to(whole, step)
        resumed.policy.load_state_dict(whole.policy.state_dict())
        resumed.step = whole.step
        resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
        for agent in (whole, resumed):
            advance_to(agent, 240)
        self.assertTrue(torch.equal(_weights(whole), _weights(resumed)))

    def test_a_replay_that_is_not_saved_is_refused(self):
        with self.assertRaisesRegex(UsageError, "save_replay=true or num_starts=1"):
            plan_of("pendulum", f"sac,{SMALL},save_replay=false")
