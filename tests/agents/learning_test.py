"""PPO and DQN on tasks whose answers are known."""

import functools
from unittest import mock

import numpy as np
import torch
from absl.testing import parameterized

from t2rl.agents.parts.samples import Samples
from tests.agents import toys
from tests.agents.by_name import agent_of


def score(problem, agent, steps, **hparams):
    return problem.validate(toys.trained(problem, agent, steps, **hparams).policy)["return"]


@parameterized.parameters("ppo", "dqn")
class BothAgentsTest(parameterized.TestCase):
    def value(self, agent, terminates):
        problem = toys.problem_of(functools.partial(toys.Endless, terminates))
        policy = toys.trained(
            problem,
            agent,
            2560,
            discount=0.75,
            q_loss="squared",
            learning_rate_schedule="linear",
            learning_rate=0.03,
            gae_lambda=0.0,
        ).policy
        network = policy.critic if agent == "ppo" else policy.network
        return network(torch.ones(1, 1, 1)).max().item()

    def test_a_time_limit_is_bootstrapped(self, agent):
        self.assertAlmostEqual(self.value(agent, terminates=False), 1 / (1 - 0.75), delta=0.2)

    def test_termination_is_not(self, agent):
        # The state does not show the time, so V = 1 + 0.75 * (2 / 3) * V.
        self.assertAlmostEqual(self.value(agent, terminates=True), 2, delta=0.2)

    def test_takes_the_best_allowed_action_and_never_a_forbidden_one(self, agent):
        self.assertEqual(score(toys.problem_of(toys.Masked), agent, 768), 1)

    def test_learns_from_pixels(self, agent):
        options = {"model": "nature_cnn", "learning_rate": 1e-3, "share_torso": True}
        self.assertEqual(score(toys.problem_of(toys.Spot), agent, 768, batch_size=32, **options), 1)

    def test_separate_networks_learn_roles_that_a_shared_one_cannot(self, agent):
        self.assertEqual(score(toys.RolesProblem(), agent, 768, share_parameters=False), 1)
        self.assertAlmostEqual(score(toys.RolesProblem(), agent, 256), 1 / 3, places=6)

    def test_stops_at_train_steps(self, agent):
        self.assertEqual(toys.trained(toys.RolesProblem(), agent, 200).step, 200)


class PPOTest(parameterized.TestCase):
    def test_continuous_actions(self):
        problem = toys.problem_of(toys.Aim)
        # A wide spread would be clipped at the bounds, which moves the best mean outwards.
        options = {"initial_log_std": -1.5, "learning_rate_schedule": "linear"}
        policy = toys.trained(problem, "ppo", 3072, **options).policy
        np.testing.assert_allclose([policy.act(5), policy.act(6)], [[12], [17]], atol=0.4)

    def test_several_choices_at_once(self):
        self.assertEqual(score(toys.problem_of(toys.Lock), "ppo", 1024), 1)

    @parameterized.parameters(True, False)
    def test_a_memory_recalls_a_cue(self, share_torso):
        problem = toys.problem_of(toys.Recall)
        options = {"memory_size": 8, "sequence_length": 8, "share_torso": share_torso}
        policy = toys.trained(problem, "ppo", 2048, batch_size=64, **options).policy
        self.assertEqual(problem.validate(policy)["return"], 1)
        for cue in (0, 1):
            policy.reset()
            self.assertEqual([policy.act(seen) for seen in (cue, 2, 2)][-1], cue)

    def test_an_update_sees_the_odds_that_the_recurrent_policy_acted_on(self):
        options = {"memory_size": 8, "sequence_length": 4, "learning_rate": 1e-12, "batch_size": 32}
        agent = toys.trained(toys.RolesProblem(), "ppo", 128, orthogonal_init=False, **options)
        agent.collector.train_steps = 256
        self.assertLess(agent.advance()["kl"], 1e-10)

    def test_max_kl_ends_the_passes(self):
        def updates(**options):
            agent = toys.trained(toys.RolesProblem(), "ppo", 128, num_epochs=9, **options)
            return agent.optimization.state_dict()["state"][0]["step"]

        # The first pass measures the policy before its only step.
        self.assertEqual((updates(), updates(max_kl=1e-6)), (9, 2))

    @parameterized.parameters((0.01, 0.02), (2.0, 1.0))
    def test_advantages_are_divided_by_at_least_the_least_spread(self, size, expected):
        agent = agent_of("cart_pole", "least_advantage_spread=0.5")
        batch = Samples(*[None] * 10)._replace(advantages=size * torch.tensor([[0.0], [1], [2]]))
        standard = agent._standardized(batch).advantages
        torch.testing.assert_close(standard.ravel(), torch.tensor([-expected, 0, expected]))

    def test_entropy_weight_follows_its_points(self):
        options = {"entropy_weight": 0.2, "later_entropy_weights": (0.1, 0.0)}
        hparams = toys.trained(toys.RolesProblem(), "ppo", 8, **options).hparams
        self.assertSequenceAlmostEqual(
            [hparams.entropy_weight_at(at) for at in (0, 0.25, 0.5, 1)], [0.2, 0.15, 0.1, 0]
        )

    def test_any_rollout_is_cut_into_equal_sequences(self):
        for rollout_steps, taken in ((16, 16), (3, 3), (11, 12)):
            hparams = f"memory_size=4,sequence_length=5,rollout_steps={rollout_steps},num_envs=1"
            agent = agent_of("cart_pole", hparams)
            agent.advance()
            self.assertEqual(agent.step, taken)


class DQNTest(parameterized.TestCase):
    def test_all_options_together_keep_the_true_value(self):
        options = {"double_q": True, "dueling": True, "n_step": 2, "target_update_rate": 0.8}
        options |= {"learning_rate": 0.03, "learning_rate_schedule": "linear", "reward_scale": 0.5}
        policy = toys.trained(
            toys.problem_of(toys.Endless), "dqn", 2560, discount=0.75, **options
        ).policy
        values = policy.action_values(torch.ones(1, 1, 1), policy.network)
        np.testing.assert_allclose(values.detach(), 2, atol=0.1)

    def test_updates_follow_train_frequency_whatever_the_batch(self):
        for num_envs in (1, 16):
            options = {"num_envs": num_envs, "learning_starts": 0, "train_frequency": 4}
            agent = toys.trained(toys.RolesProblem(), "dqn", 64, **options)
            self.assertEqual(agent.optimization.state_dict()["state"][0]["step"], 16)

    @parameterized.parameters(1, 16)
    def test_a_soft_target_follows_at_its_rate_for_each_step(self, num_envs):
        options = {"target_update_interval": 1, "target_update_rate": 0.01, "num_envs": num_envs}
        agent = toys.trained(toys.RolesProblem(), "dqn", 16, learning_starts=100, **options)
        own, target = (next(x.parameters()) for x in (agent.policy, agent.target.network))
        target.copy_(own.detach() + 1)
        agent.train_steps = agent.collector.train_steps = 16 + 48
        while agent.step < 16 + 48:
            agent.advance()
        torch.testing.assert_close(target - own, torch.full_like(own, 0.99**48))

    def test_dueling_values_average_to_the_states(self):
        policy = toys.trained(toys.RolesProblem(), "dqn", 0, dueling=True).policy
        values = policy.action_values(torch.tensor([1.0, 3.0, 10.0]), network=lambda x: x)
        self.assertEqual(values.tolist(), [9, 11])

    @parameterized.parameters(1, 4)
    def test_a_random_action_is_kept_for_exploration_repeat(self, repeat):
        options = {"num_envs": 16, "epsilon_end": 1.0, "exploration_repeat": repeat}
        step = toys.Roles.step
        with mock.patch.object(toys.Roles, "step", autospec=True, side_effect=step) as spy:
            toys.trained(toys.RolesProblem(), "dqn", 16 * 12, **options)
        actions = np.stack([call.args[1] for call in spy.call_args_list])
        changes = 1 + np.flatnonzero(np.diff(actions, axis=0).any((1, 2)))
        self.assertEqual(changes.tolist(), list(range(repeat, 12, repeat)))

    def test_sampling_takes_random_actions_at_eval_epsilon(self):
        options = {"share_parameters": False, "eval_epsilon": 0.3, "eval_sample_actions": True}
        got = score(toys.RolesProblem(), "dqn", 768, validation_episodes=3200, **options)
        self.assertAlmostEqual(got, 0.7 + 0.3 / 3, delta=0.02)
