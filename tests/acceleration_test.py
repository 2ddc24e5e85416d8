import functools
from unittest import mock

import torch
from absl.testing import parameterized

from t2rl.errors import UsageError
from tests.agents.by_name import agent_of

PPO = ("cart_pole", "num_envs=4,rollout_steps=4,num_epochs=1,optimizer=sgd,learning_rate=0.1")
DQN = (
    "cart_pole",
    "dqn,n_step=1,learning_starts=8,train_steps=3200,train_frequency=8,optimizer=sgd",
)
BABI = ("babi_qa_concat_task4_1k", "num_hops=1,train_steps=2,optimizer=sgd,dropout=0")


def weights_after_a_turn(run, more=""):
    agent = agent_of(run[0], f"{run[1]},{more}")
    agent.advance()
    policy = getattr(agent, "policy", None) or agent._policy
    return torch.nn.utils.parameters_to_vector(policy.parameters()).detach()


class AccelerationTest(parameterized.TestCase):
    def compiling_with(self, backend):
        self.addCleanup(torch.compiler.reset)
        whole = functools.partial(torch.compile, backend=backend, fullgraph=True)
        return mock.patch.object(torch, "compile", whole)

    @parameterized.parameters([PPO], [DQN], [BABI])
    def test_bfloat16_changes_the_update_but_only_a_little(self, run):
        plain, mixed = weights_after_a_turn(run), weights_after_a_turn(run, "mixed_precision=true")
        self.assertEqual(mixed.dtype, torch.float32)
        self.assertBetween((plain - mixed).abs().max(), 1e-9, 1e-2)

    @parameterized.parameters([PPO], [DQN], [BABI])
    def test_each_network_compiles_as_one_graph_and_learns_the_same(self, run):
        graphs = []
        with self.compiling_with(lambda graph, inputs: graphs.append(graph) or graph):
            compiled = weights_after_a_turn(run, "compile=true")
        self.assertNotEmpty(graphs)
        torch.testing.assert_close(compiled, weights_after_a_turn(run))

    def test_a_missing_compiler_is_a_clear_error(self):
        def failing(graph, inputs):
            raise OSError("No working C++ compiler found")

        with self.compiling_with(failing), self.assertRaisesRegex(UsageError, "Set compile=false"):
            weights_after_a_turn(PPO, "compile=true")
