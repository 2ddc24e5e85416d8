"""The kernels of SAC, TD3, DQN and PQN, held to autograd."""

import copy
from unittest import mock

import numpy as np
import torch
from absl.testing import parameterized

from t2rl.agents.fused import products
from t2rl.agents.parts import minibatches
from tests.agents import toys
from tests.agents.by_name import advance_to, agent_of, plan_of
from tests.agents.off_policy_test import ShiftsProblem

SMALL = {"hidden_sizes": (9, 70), "critic_hidden_sizes": (40, 7), "num_envs": 4, "batch_size": 21}
SMALL |= {"learning_starts": 1000, "learning_rate": 1e-3, "optimizer_epsilon": 1e-4}
APART = {"share_parameters": False, "max_grad_norm": 0.05}


class Pairs(ShiftsProblem):
    """Its networks are built for three numbers in an action."""

    action_space = toys.spaces.Box(10, 20, (3,))

    def make_batched_env(self, num_envs, *, training):
        env = super().make_batched_env(num_envs, training=training)
        env.action_space = self.action_space
        return env


def noisy(like):
    if isinstance(like, dict):
        return like | {"level": noisy(like["level"])}
    return torch.randn(like.shape)


def learnt(agent):
    """Returns the weights, the targets, and Adam's moments, which are means of the gradients."""
    state = {name: each for name, each in agent.state_dict().items() if name.startswith("target")}
    for name in (name for name in vars(agent) if name.endswith("optimization")):
        state[name] = getattr(agent, name).state_dict()["state"]
    return state | agent.policy.state_dict()


def is_fused(agent):
    update = getattr(agent, "_update", None) or agent._update_critics
    return ".fused." in update.__module__


class UpdatesTest(parameterized.TestCase):
    def assert_alike(self, ours, plain, updates, inputs):
        self.assertEqual([is_fused(ours), is_fused(plain)], [True, False])
        # So that some spreads are clamped, some actions saturated, and some errors beyond Huber's.
        for one, other in zip(ours.policy.parameters(), plain.policy.parameters(), strict=True):
            other.data += 0.4 * torch.randn_like(other)
            # New memory, which the kernels must notice.
            one.data = other.data.clone()
        for name, *arguments in 3 * updates:
            figures = [getattr(agent, name)(*arguments) for agent in (ours, plain)]
            torch.testing.assert_close(*figures, atol=1e-4, rtol=1e-4)
            torch.testing.assert_close(learnt(ours), learnt(plain), atol=1e-5, rtol=1e-3)
        outputs = [agent.collector.unroll(inputs, None, None, None)[0] for agent in (ours, plain)]
        torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)

    @parameterized.product(
        agent=("sac", "td3"),
        hparams=(
            {"critic_layer_norm": True, "pessimism": 0.3},
            {"model": "normed_mlp", "pessimism": 0.0},
            {"activation": "tanh", "critic_hidden_sizes": (), "normalize_observations": True},
            {"critic_layer_norm": True, "target_noise": 0.6, **APART},
        ),
    )
    def test_actors_and_critics(self, agent, hparams):
        own = SMALL | {"initial_temperature": 0.3, "target_update_rate": 0.3} | hparams
        ours, plain = (toys.trained(Pairs(), agent, 0, **own, fused=x) for x in (True, False))
        for each in (ours, plain):
            each.remember(each.collector.step())
        batch = plain.sample()
        fields = ("observations", "next_observations", "actions", "returns")
        batch = batch._replace(**{name: noisy(getattr(batch, name)) for name in fields})
        batch = batch._replace(discounts=torch.rand_like(batch.returns))
        self.assertEqual(batch.weights.unique().tolist(), [0, 1])
        noise = [noisy(batch.actions)]
        updates = [("_update_critics", batch, *noise)]
        updates += [("_update_actor", batch, *noise[: agent == "sac"])]
        self.assert_alike(ours, plain, updates, plain.policy.inputs(batch.observations))

    @parameterized.parameters(
        ("cart_pole", "dqn"),
        ("cart_pole", "dqn,dueling=false,double_q=false,q_loss=squared,activation=tanh"),
        ("wifi_rl_5", "dqn,share_parameters=false,max_grad_norm=0.05"),
        ("cart_pole", "pqn"),
        ("wifi_rl_5", "pqn,share_parameters=false,dueling=false"),
    )
    def test_q_learning(self, problem, hparams):
        hparams += ",hidden_sizes=[9,40],num_envs=3,batch_size=21,optimizer_epsilon=1e-4"
        hparams += ",model=mlp,n_step=1,replay_size=99" * hparams.startswith("dqn")
        ours, plain = (agent_of(problem, f"{hparams},fused={x}") for x in ("true", "false"))
        if hparams.startswith("dqn"):
            for each in 7 * (ours, plain):
                each.remember(each.collector.step())
            batch = plain.sample()
            inputs = plain.policy.inputs(batch.observations)
            masks = torch.rand(plain.policy(inputs).shape) > 0.3
            batch = batch._replace(next_masks=masks)
        else:
            samples = [each._samples(each.collector.rollout(7)) for each in (ours, plain)]
            batch = next(minibatches(samples[1], 1, None))
            inputs = batch.inputs
        batch = batch._replace(weights=(torch.rand(batch.actions.shape) > 0.2).float())
        self.assert_alike(ours, plain, [("_update", batch)], inputs)

    def test_a_state_that_is_loaded_after_some_updates_is_carried_on(self):
        agent = agent_of("pendulum", "sac,train_steps=1600,learning_starts=24,hidden_sizes=[4]")
        advance_to(agent, 48)
        weights, state = copy.deepcopy((agent.policy.state_dict(), agent.state_dict()))
        advance_to(agent, 80)
        expected = copy.deepcopy(learnt(agent))
        agent.policy.load_state_dict(weights)
        agent.load_state_dict(state)
        agent.step = 48
        advance_to(agent, 80)
        torch.testing.assert_close(learnt(agent), expected, atol=0, rtol=0)

    @parameterized.parameters("sac", "td3", "dqn", "pqn")
    def test_a_subclass_and_a_hook_take_the_general_path(self, name):
        plan = plan_of("cart_pole" if "q" in name else "pendulum", f"{name},num_envs=1")
        kind, problem = plan.agent_class, plan.make_problem()
        policy = kind.make_policy(problem, plan.model)
        self.assertTrue(is_fused(kind(problem, policy, 9)))
        self.assertFalse(is_fused(type("Own", (kind,), {})(problem, policy, 9)))
        policy.network.layers.head.register_forward_hook(lambda *_: None)
        self.assertFalse(is_fused(kind(problem, policy, 9)))

    @parameterized.parameters(
        ("pendulum", "crossq"),
        ("cart_pole", "sac"),
        ("pendulum", "sac,model=multi_input"),
        ("pendulum", "td3,optimizer=sgd"),
        ("cart_pole", "pqn,activation=tanh"),
    )
    def test_so_does_what_the_kernels_lack(self, problem, hparams):
        self.assertFalse(is_fused(agent_of(problem, f"{hparams},num_envs=1")))


class ProductsTest(parameterized.TestCase):
    @parameterized.parameters((True, 1), (True, 3), (False, 1))
    def test_any_shape_and_layout_is_exact_and_nothing_else_is_written(self, by_tiles, threads):
        self.enter_context(mock.patch.object(products, "HAS_WIDE_REGISTERS", by_tiles))
        self.enter_context(mock.patch.object(torch, "get_num_threads", lambda: threads))
        self.enter_context(mock.patch.object(products, "_LEAST_TERMS_A_THREAD", 100))
        dice = np.random.default_rng(0)

        def within_nans(rows, columns):
            is_turned = dice.random() < 0.5
            shape = (columns, rows) if is_turned else (rows, columns)
            whole = np.full((2, shape[0] + 2, shape[1] + 2), np.nan, np.float32)
            whole[:, 1:-1, 1:-1] = dice.integers(-9, 9, (2, *shape))
            return (whole.mT if is_turned else whole)[:, 1:-1, 1:-1]

        for rows, depth, columns in dice.choice([1, 2, 5, 16, 17, 33, 64, 81, 130], (150, 3)):
            left, right = within_nans(rows, depth), within_nans(depth, columns)
            products.multiply(left, right, out := within_nans(rows, columns))
            np.testing.assert_array_equal(out, left @ right)
            self.assertEqual(np.isfinite(out.base).sum(), out.size)
            left, right, out = (each.copy() for each in (left, right, out * 0))
            products.multiply(left, right, out)
            np.testing.assert_array_equal(out, left @ right)
        for columns in (1, 2):
            with self.assertRaises((ValueError, RuntimeError)):
                shapes = (2, 3), (4, columns), (2, columns)
                products.multiply(*(within_nans(*each).copy() for each in shapes))

    def test_skipping_zeros_changes_no_bit_and_keeps_a_nan(self):
        dice = np.random.default_rng(0)

        def laid_out(matrix):
            return matrix.mT.copy().mT if dice.random() < 0.5 else matrix

        for rows, depth, columns in dice.choice([37, 64, 128, 192, 256], (60, 3)):
            left = dice.standard_normal((2, rows, depth), np.float32)
            left *= dice.random(left.shape) < dice.choice([0, 0.1, 0.4])
            left[1, -1, -1] = np.nan
            right = dice.standard_normal((2, depth, columns + 1), np.float32)
            # With one more column, the product is never taken as sparse.
            dense, out = np.full((2, 2, rows, columns + 1), 7, np.float32)
            products.multiply(left, right, dense)
            products.multiply(laid_out(left), laid_out(right[..., :-1]), out[..., :-1])
            np.testing.assert_array_equal(out[..., :-1], dense[..., :-1])
            np.testing.assert_array_equal(out[..., -1], 7)
            np.testing.assert_allclose(dense, left @ right, atol=1e-4)
