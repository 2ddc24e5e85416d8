import numpy as np
import torch
from absl.testing import parameterized

from t2rl.agents.fused import kernels
from t2rl.agents.fused.update import FusedUpdate
from t2rl.agents.ppo import PPO
from tests.agents.by_name import agent_of, plan_of

SMALL = "ppo,model=mlp,hidden_sizes=[9,17,8],num_envs=3,rollout_steps=7,entropy_weight=0.1"
APART = "share_parameters=false"


class FusedTest(parameterized.TestCase):
    @parameterized.parameters(
        ("cart_pole", "activation=tanh,max_grad_norm=none"),
        ("cart_pole", "value_clip_range=0.05,normalize_advantages=false"),
        ("cart_pole", "least_advantage_spread=9"),
        ("pendulum", "activation=tanh,share_torso=true,value_clip_range=0.05"),
        ("overcooked_simple_sp", "share_torso=true"),
        ("overcooked_simple_sp", f"{APART},activation=tanh"),
        ("wifi_rl_5", f"{APART},max_grad_norm=0.01"),
    )
    def test_gradients_and_steps_are_autograds(self, problem, hparams):
        ours, plain = (agent_of(problem, f"{SMALL},{hparams},fused={x}") for x in ("true", "false"))
        self.assertEqual([isinstance(x._update, FusedUpdate) for x in (ours, plain)], [True, False])
        samples, _ = plain._samples(plain.collector.rollout(7))
        present = (torch.rand(samples.values.shape) > 0.2).float()
        samples = samples._replace(weights=present, advantages=3 * torch.randn_like(present) + 1)
        batches = [x._minibatches(samples, 3, np.random.default_rng(0)) for x in (ours, plain)]
        # So that some ratios and values are clipped, and some means lie beyond their bounds.
        for each in plain.policy.parameters():
            each.data += 0.25 * torch.randn_like(each)
        ours.policy.load_state_dict(plain.policy.state_dict())
        # New memory, which the kernels must notice.
        for each in ours.policy.parameters():
            each.data = each.data.clone()
        for own, batch in zip(*batches, strict=True):
            pairs = (ours, own), (plain, batch)
            losses = [tuple(map(torch.as_tensor, x._update(y, 0.2, 0.1))) for x, y in pairs]
            torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-4, check_dtype=False)
            # Adam's moments are means of the clipped gradients and of their squares.
            states = [x.optimization.state_dict()["state"] for x in (ours, plain)]
            torch.testing.assert_close(*states, atol=1e-6, rtol=1e-3)
        torch.testing.assert_close(*(x.policy.state_dict() for x in (ours, plain)))
        torch.testing.assert_close(ours._update.actor(batch.inputs), plain.policy(batch.inputs))

    def test_acting_follows_moments_that_are_replaced(self):
        agent = agent_of("pendulum", SMALL)
        agent.advance()
        moments = agent.policy.inputs.moments
        moments.mean = moments.mean + 1
        rollout = agent.collector.rollout(7)
        torch.testing.assert_close(rollout.outputs, rollout.apply(agent.policy))

    def test_tanh_is_within_rounding_and_keeps_a_nan(self):
        inputs = np.float32([*np.linspace(-12, 12, 10_001), np.inf, -1e30, np.nan])
        values = inputs.copy()
        kernels.activate(values[None, None], np.zeros_like(values)[None], kernels.TANH)
        np.testing.assert_allclose(values, np.tanh(inputs), atol=5e-7)

    def test_a_subclass_and_frozen_weights_take_the_general_path(self):
        plan = plan_of("cart_pole", SMALL)
        problem = plan.make_problem()
        policy = PPO.make_policy(problem, plan.model)
        self.assertNotIsInstance(type("Own", (PPO,), {})(problem, policy, 9)._update, FusedUpdate)
        policy.critic.requires_grad_(False)
        self.assertNotIsInstance(PPO(problem, policy, 9)._update, FusedUpdate)

    @parameterized.parameters("memory_size=2", "optimizer=sgd", "weight_decay=1", "activation=silu")
    def test_what_the_kernels_lack_takes_the_general_path(self, hparams):
        self.assertNotIsInstance(agent_of("cart_pole", f"{SMALL},{hparams}")._update, FusedUpdate)
