import copy
import threading
import time
from unittest import mock

import torch
from absl.testing import parameterized

from t2rl.errors import UsageError
from tests.agents.by_name import advance_to, agent_of, plan_of

SMALL = "ppo,agent=overlapped_ppo,model=mlp,hidden_sizes=[8],num_envs=4,rollout_steps=8"
SMALL += ",batch_size=16,num_epochs=2,train_steps=128"


def _slowed(function):
    return lambda *arguments: (time.sleep(0.005), function(*arguments))[1]


class OverlappedPPOTest(parameterized.TestCase):
    def test_a_rollout_is_played_by_the_weights_from_before_the_update_beside_it(self):
        agent, played, learnt = agent_of("cart_pole", SMALL), [], []
        for _ in range(4):
            agent.advance()
            played.append(agent.collector.policy.network.layers.head.weight.clone())
            learnt.append(agent.policy.network.layers.head.weight.clone())
        torch.testing.assert_close(played[1:], learnt[:-1], rtol=0, atol=0)
        self.assertEqual(list(map(torch.equal, played, learnt)), [True, False, False, False])
        # The last rollout is learnt from too: four of them, in two passes of two minibatches.
        self.assertEqual(agent.optimization.state_dict()["state"][0]["step"], 16)
        self.assertEqual(agent.policy.inputs.moments.count, 128)

    def test_the_environments_step_during_an_update(self):
        agent, meeting = agent_of("cart_pole", SMALL), threading.Barrier(2, timeout=30)
        agent.advance()
        for name in ("_next_rollout", "_make_passes"):
            own = getattr(agent, name)
            setattr(agent, name, lambda *given, own=own: (meeting.wait(), own(*given))[1])
        self.assertIn("policy_loss", agent.advance())

    @parameterized.parameters(
        ("pendulum", "memory_size=4"),
        ("cart_pole", "memory_size=8,mixed_precision=true"),
        ("overcooked_simple_sp", "central_critic=true"),
    )
    def test_neither_sides_speed_nor_a_resume_changes_the_result(self, problem, hparams):
        first, second, resumed = (agent_of(problem, f"{SMALL},{hparams}") for _ in range(3))
        first._update = _slowed(first._update)
        second.collector.env.step = _slowed(second.collector.env.step)
        advance_to(second, 64)
        resumed.policy.load_state_dict(second.policy.state_dict())
        resumed.step = second.step
        resumed.load_state_dict(copy.deepcopy(second.state_dict()))
        for agent in (first, second, resumed):
            advance_to(agent, 128)
        for agent in (second, resumed):
            weights = (list(each.policy.parameters()) for each in (first, agent))
            torch.testing.assert_close(*weights, rtol=0, atol=0)

    def test_a_fault_in_the_update_reaches_the_caller(self):
        agent = agent_of("cart_pole", SMALL)
        agent.advance()
        agent._update = mock.Mock(side_effect=KeyError("mine"))
        with self.assertRaisesRegex(KeyError, "mine"):
            agent.advance()

    def test_the_player_has_what_no_checkpoint_holds_and_refuses_new_layers(self):
        plan = plan_of("cart_pole", SMALL)
        problem = plan.make_problem()
        policy = plan.agent_class.make_policy(problem, plan.model)
        policy.network.register_buffer("own", torch.randn(3), persistent=False)
        agent = plan.agent_class(problem, policy, 128)
        self.assertTrue(torch.equal(agent.collector.policy.network.own, policy.network.own))
        policy.network.more = torch.nn.Linear(1, 1)
        with self.assertRaisesRegex(UsageError, "layers have changed"):
            agent.advance()

    def test_compiling_is_refused(self):
        with self.assertRaisesRegex(UsageError, "while another thread acts"):
            plan_of("cart_pole", f"{SMALL},compile=true")
