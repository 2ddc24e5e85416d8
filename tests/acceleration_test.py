import functools
from unittest import mock

import pytest
import torch
from absl.testing import parameterized

import t2rl
import t2rl.callbacks
from t2rl import registry
from t2rl.agents.parts import compiler
from t2rl.io import console
from tests import support
from tests.agents.by_name import advance_to, agent_of

PPO = ("cart_pole", "num_envs=4,rollout_steps=4,num_epochs=1,optimizer=sgd,learning_rate=0.1")
DQN = (
    "cart_pole",
    "dqn,n_step=1,learning_starts=8,train_steps=3200,train_frequency=8,optimizer=sgd",
)
_OFF_POLICY = "n_step=1,learning_starts=8,train_steps=3200,batch_size=8,optimizer=sgd"
SAC, TD3, CROSSQ = (("pendulum", f"{name},{_OFF_POLICY}") for name in ("sac", "td3", "crossq"))
PQN = ("cart_pole", "pqn,num_envs=4,rollout_steps=4,optimizer=sgd")
# Two updates in each turn of 16 steps.
OWN = "ppo,num_envs=4,rollout_steps=4,num_epochs=2,eval_episodes=1,validation_episodes=1"
BABI = ("babi_qa_concat_task4_1k", "num_hops=1,train_steps=2,optimizer=sgd,dropout=0")


def weights_after_a_turn(run, more=""):
    agent = agent_of(run[0], f"{run[1]},{more}")
    policy = (getattr(agent, "policy", None) or agent._policy).train()
    agent.advance()
    return torch.nn.utils.parameters_to_vector(policy.parameters()).detach()


class Noisy(torch.nn.Sequential):
    def __init__(self, observation_space, action_space, hparams):
        layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.1)
        super().__init__(*layers, torch.nn.Tanh())


class Counting(Noisy):
    calls = 0

    def forward(self, observations):
        self.calls += self.training
        return super().forward(observations) * (1 + self.calls % 2)


class CompilingTestCase(support.TestCase):
    def compiling_with(self, backend):
        self.addCleanup(torch.compiler.reset)
        whole = functools.partial(torch.compile, backend=backend, fullgraph=True)
        return mock.patch.object(torch, "compile", whole)


class AccelerationTest(CompilingTestCase):
    @parameterized.parameters([PPO], [DQN], [BABI])
    def test_bfloat16_changes_the_update_but_only_a_little(self, run):
        plain, mixed = weights_after_a_turn(run), weights_after_a_turn(run, "mixed_precision=true")
        self.assertEqual(mixed.dtype, torch.float32)
        self.assertBetween((plain - mixed).abs().max(), 1e-9, 1e-2)

    def assert_compiles_whole(self, run, losses):
        graphs = []
        with self.compiling_with(lambda graph, inputs: graphs.append(graph) or graph):
            compiled = weights_after_a_turn(run, "compile=true")
        self.assertLen(graphs, losses)
        torch.testing.assert_close(compiled, weights_after_a_turn(run))

    @parameterized.parameters([PPO, 1], [DQN, 1], [BABI, 1])
    def test_each_loss_compiles_as_one_graph_and_learns_the_same(self, run, losses):
        self.assert_compiles_whole(run, losses)

    @pytest.mark.slow
    def test_so_do_those_of_the_other_agents(self):
        for run, losses in ((SAC, 2), (TD3, 2), (CROSSQ, 2), (PQN, 1)):
            self.assert_compiles_whole(run, losses)

    def test_without_a_compiler_it_says_so_once_and_learns_the_same(self):
        def failing(graph, inputs):
            raise OSError("No working C++ compiler found")

        with self.compiling_with(failing), mock.patch.object(console, "warn") as warn:
            weights = weights_after_a_turn(PPO, "compile=true,batch_size=8")
        self.assertTrue(weights.equal(weights_after_a_turn(PPO, "batch_size=8")))
        warn.assert_called_once()
        self.assertIn("No working C++ compiler", warn.call_args.args[0])


class ChoiceTest(CompilingTestCase):
    """The default, on a smaller scale: 20 calls repay compiling, and the first 3 are plain."""

    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.multiple(compiler, _CALLS_THAT_REPAY=20, _PLAIN_CALLS=3))
        self.warn = self.enter_context(mock.patch.object(console, "warn"))

    def agent(self, steps, model=Noisy, more=""):
        with mock.patch.object(registry, "model", return_value=model):
            agent = agent_of("cart_pole", f"{OWN},train_steps={steps},{more}")
        agent.policy.train()
        return agent

    def noting_calls(self):
        """Returns a list that grows by the size of the batch at each call of a compiled loss."""
        sizes = []

        def pretend(loss, **_):
            return lambda batch, *rest: sizes.append(len(batch.values)) or loss(batch, *rest)

        self.enter_context(mock.patch.object(torch, "compile", pretend))
        return sizes

    @parameterized.parameters(
        # From the fourth call on, 20 are left. The short last rollout is not compiled.
        (192, "", [16] * 21),
        (200, "", [16] * 21),
        (176, "", []),
        (192, "compile=false", []),
    )
    def test_only_a_run_with_enough_calls_left_compiles(self, steps, more, expected):
        sizes = self.noting_calls()
        advance_to(self.agent(steps, more=more), steps)
        self.assertEqual(sizes, expected)

    def test_a_resumed_run_keeps_the_choice_though_few_calls_are_left(self):
        sizes, first, second = self.noting_calls(), self.agent(192), self.agent(192)
        advance_to(first, 176)
        second.step = 176
        second.load_state_dict(first.state_dict())
        sizes.clear()
        second.advance()
        self.assertEqual(sizes, [16, 16])

    def test_a_hook_that_is_added_later_sees_every_update(self):
        sizes, agent, modes = self.noting_calls(), self.agent(192), []
        advance_to(agent, 32)
        agent.policy.critic.register_forward_hook(lambda own, *_: modes.append(own.training))
        agent.advance()
        self.assertEqual((len(sizes), sum(modes)), (1, 2))

    def test_so_does_one_on_a_target_network(self):
        calls = []
        with self.compiling_with(lambda graph, inputs: graph):
            agent = agent_of(DQN[0], f"{DQN[1]},fused=false,double_q=false")
            agent.policy.train()
            agent.advance()
            self.warn.assert_not_called()
            agent.target.network.register_forward_hook(lambda *_: calls.append(1))
            agent.advance()
        self.assertLen(calls, 8)

    def test_one_failure_of_the_compiler_changes_nothing(self):
        backend = mock.Mock(
            side_effect=[OSError("Interrupted"), mock.DEFAULT], wraps=lambda g, _: g
        )
        with self.compiling_with(lambda graph, inputs: backend(graph, inputs)):
            advance_to(self.agent(192), 48)
        self.assertEqual(backend.call_count, 2)
        self.warn.assert_not_called()

    def test_a_run_does_not_use_up_what_torch_keeps_for_later_ones(self):
        graphs = []
        with (
            self.compiling_with(lambda graph, inputs: graphs.append(graph) or graph),
            torch._dynamo.config.patch(recompile_limit=1),
        ):
            for more in ("", "value_weight=1"):
                advance_to(self.agent(192, more=more), 32)
        self.assertLen(graphs, 2)

    def test_a_module_with_python_state_is_compiled_once_and_then_runs_as_written(self):
        graphs, agents = [], []
        with self.compiling_with(lambda graph, inputs: graphs.append(graph) or graph):
            for more in ("", "compile=false"):
                agents.append(agent := self.agent(192, Counting, more))
                advance_to(agent, 64)
        self.assertLen(graphs, 1)
        self.warn.assert_called_once()
        self.assertEqual(agents[0].policy.network.layers.torso.calls, 8)
        torch.testing.assert_close(*(each.policy.state_dict() for each in agents))

    @pytest.mark.slow
    def test_a_really_compiled_run_resumes_exactly(self):
        class Stop(t2rl.callbacks.Callback):
            def on_step(self, run, metrics):
                if run.step == 320:
                    raise KeyboardInterrupt

        def weights(folder, more="", **options):
            options |= {"model": Noisy, "output_dir": folder, "device": "cpu"}
            t2rl.train("cart_pole", f"{OWN},{more}", train_steps=384, **options)
            return t2rl.load(folder, model=Noisy).state_dict()

        folder = self.scratch()
        with self.assertRaises(KeyboardInterrupt):
            weights(folder / "resumed", callbacks=[Stop()])
        torch.compiler.reset()
        resumed, whole = weights(folder / "resumed"), weights(folder / "whole")
        self.warn.assert_not_called()
        torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
        with self.assertRaises(AssertionError):
            plain = weights(folder / "plain", "compile=false")
            torch.testing.assert_close(plain, whole, atol=0, rtol=0)
