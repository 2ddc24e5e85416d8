import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from unittest import mock

import numpy as np
import torch
from absl.testing import parameterized

import t2rl
from t2rl import registry
from t2rl.agents import dqn, ppo, pqn, sac, supervised, td3
from t2rl.errors import UsageError
from t2rl.runtime import transfers
from t2rl.runtime.cuda_graphs import Graphed
from t2rl.trainer.store import checkpoints
from tests import small_runs, support
from tests.cuda.case import IS_REAL, CudaTestCase
from tests.text.case import PROBLEMS

BRIEF = "eval_episodes=1,validation_episodes=1,local_eval_frequency=100000"
ENV = f"{BRIEF},eval_max_steps=5,num_envs=4"
PPO = "rollout_steps=8,batch_size=16,num_epochs=2,sequence_length=4"
DQN = "learning_starts=16,replay_size=200,batch_size=4,train_frequency=8"
DCF = "eval_starts=1,eval_warmup_rounds=5,eval_dcf_rounds=100"
PONG = "gym_pong_no_frameskip-v4_random"
STORIES = "train_file=stories.txt,eval_file=unseen.txt,local_eval_frequency=100000"
GRAPHED_CALL = Graphed.__call__

RUNS = {
    "ppo": ("cart_pole", f"{ENV},{PPO},max_kl=1", 64),
    "ppo_continuous": ("pendulum", f"{ENV},{PPO}", 832),
    "ppo_recurrent": ("frozen_lake", f"ppo,{ENV},{PPO},memory_size=4", 64),
    "ppo_pixels": (PONG, f"ppo_atari_zoo,{ENV},{PPO}", 32),
    "overlapped_ppo": ("cart_pole", f"ppo,agent=overlapped_ppo,{ENV},{PPO}", 64),
    "dqn": ("cart_pole", f"dqn,{ENV},{DQN},n_step=3,double_q=true,dueling=true", 64),
    "dqn_pixels": (PONG, f"dqn,model=nature_cnn,{ENV},{DQN}", 32),
    "pqn": ("cart_pole", f"pqn,{ENV},rollout_steps=8,batch_size=8", 64),
    "sac_discrete": ("cart_pole", f"sac,{ENV},{DQN}", 64),
    "td3_her": (small_runs.GOALS, f"td3,{ENV},{DQN},her=true", 64),
    "crossq": ("pendulum", f"crossq,{ENV},{DQN}", 64),
    "self_play": ("overcooked_simple_sp", f"{BRIEF},num_envs=2,{PPO}", 32),
    "mappo": ("overcooked_simple_sp", f"{BRIEF},num_envs=2,{PPO},central_critic=true", 32),
    "self_play_dqn": ("overcooked_simple_sp", f"dqn,{BRIEF},num_envs=2,{DQN}", 32),
    "story": ("babi_qa_concat_task1_1k", STORIES, 2),
    "memory_network": ("babi_qa_concat_task1_1k", f"memory_network,{STORIES}", 2),
    "story_as_text": ("babi_qa_concat_task1_1k", f"transformer_tiny,{STORIES}", 2),
    "text": ("toy_pick", "extra_length=2,local_eval_frequency=100000", 2),
    "language_model": ("toy_alphabet", "local_eval_frequency=100000", 2),
}


def _on_this_thread(executor, function, *arguments):
    (future := Future()).set_result(function(*arguments))
    return future


class AgentsTest(CudaTestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch("matplotlib.figure.Figure.savefig"))
        self.enter_context(mock.patch("t2rl.io.videos.preview", return_value=b""))
        self.addCleanup(support.forget_usr_dirs, PROBLEMS)
        (self.folder / "stories.txt").write_text("1 A ran.\n2 Who?\tA\n1 B ran.\n2 Who?\tB\n" * 3)
        (self.folder / "unseen.txt").write_text("1 A ran.\n2 B ran.\n3 Who?\tB\n")

    def learn(self, name, device, *, times=1, output_dir="run", more=""):
        problem, hparams, steps = RUNS[name]
        flags = {"output_dir": output_dir, "device": device, "t2rl_usr_dir": PROBLEMS}
        return t2rl.train(problem, f"{hparams},{more}", train_steps=times * steps, **flags)

    def forbid_waiting_in_updates(self):
        """Returns the calls. The first may set things up, and so is not held to it."""
        calls = []

        def guarded(descend):
            def call(agent, *arguments):
                calls.append(agent)
                if calls.count(agent) == 1:
                    return descend(agent, *arguments)
                with self.without_waiting():
                    return descend(agent, *arguments)

            return call

        # The stand-in sees only this thread, and CUDA's guard would hold for all threads at once.
        self.enter_context(mock.patch.object(ThreadPoolExecutor, "submit", _on_this_thread))
        for kind in (ppo.PPO, dqn.DQN, pqn.PQN, supervised.Supervised):
            self.enter_context(mock.patch.object(kind, "_descend", guarded(kind._descend)))
        for kind in (sac.SoftActorCritic, td3.TD3):
            for name in ("_descend_critics", "_descend_actor"):
                self.enter_context(mock.patch.object(kind, name, guarded(getattr(kind, name))))
        return calls

    @parameterized.named_parameters((name, name) for name in RUNS)
    def test_a_run_goes_from_the_gpu_to_the_cpu_and_back_and_no_update_waits(self, name):
        updates = self.forbid_waiting_in_updates()
        for times, device in enumerate(("cuda", "cpu", "cuda"), start=1):
            summary = self.learn(name, device, times=times)
            self.assertEqual(summary["step"], times * RUNS[name][2])
        self.assertGreater(updates.count(updates[0]), 1)
        self.assertEqual(self.read("run/run.json")["device"], "cuda")
        self.assertTrue(next(t2rl.load("run", device="cuda").parameters()).is_cuda)
        self.assertEqual(t2rl.evaluate("run", device="cpu")["eval"].keys(), summary["eval"].keys())

    @parameterized.parameters("ppo", "dqn", "dqn_pixels", "self_play", "language_model")
    def test_the_gpu_learns_what_the_cpu_does(self, name):
        weights = []
        for device in ("cpu", "cuda"):
            self.learn(name, device, output_dir=device, more="optimizer=sgd,learning_rate=0.01")
            weights.append(t2rl.load(device, device="cpu").state_dict())
            weights[-1].pop("_extra_state", None)
        torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)

    @parameterized.parameters("ppo", "ppo_continuous", "ppo_recurrent", "self_play")
    def test_a_graph_learns_what_plain_updates_do(self, name):
        weights = []
        for wanted in ("false", "none"):
            with mock.patch.object(Graphed, "__call__", autospec=True) as call:
                call.side_effect = GRAPHED_CALL
                self.learn(name, "cuda", times=2, output_dir=wanted, more=f"cuda_graph={wanted}")
            self.assertEqual(call.call_count > 4, wanted == "none")
            weights.append(t2rl.load(wanted, device="cpu").state_dict())
        torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)

    @parameterized.parameters("ppo_recurrent", "dqn_pixels", "story", "text")
    def test_mixed_precision_trains_float32_weights(self, name):
        self.learn(name, "cuda", more="mixed_precision=true")
        self.assertEqual({p.dtype for p in t2rl.load("run").parameters()}, {torch.float32})

    def test_compiled_networks_train(self):
        if not IS_REAL:
            self.skipTest(
                "torch.compile needs a real GPU; tests/acceleration_test.py has the CPU's."
            )
        self.assertEqual(self.learn("ppo", "cuda", more="compile=true")["step"], 64)

    def test_the_other_families_agents_run(self):
        partners = "num_partners=1,num_held_out_partners=1,num_validation_partners=0"
        for problem, hparams, steps in (
            (
                "wifi_rl_5",
                f"{DCF},eval_rounds=20,validation_rounds=20,learning_starts=8,sharing_interval=8",
                400,
            ),
            ("wifi_dcf_5", DCF, 10),
            ("cim_toy_4p_ssdd_l0_0", f"{BRIEF},durations=30,num_envs=2,{PPO}", 32),
            (
                "overcooked_simple_fcp",
                f"{BRIEF},{partners},partner_steps=8,partner_hparams=[num_envs=2],num_envs=2,{PPO}",
                64,
            ),
        ):
            with self.subTest(problem):
                summary = t2rl.train(
                    problem, hparams, train_steps=steps, output_dir="run", device="cuda"
                )
                self.assertGreaterEqual(summary["step"], steps)
                self.assertIsNotNone(
                    summary["eval"][registry.base_problem(problem).headline_metric]
                )
                shutil.rmtree("run")

    def test_pixels_cross_as_bytes_and_replayed_frames_do_not_cross_again(self):
        if IS_REAL:
            self.skipTest("Only the pretend GPU records what crosses.")
        self.learn("dqn_pixels", "cuda")
        pictures = [each for each in self.pretend.crossings if each[1][-2:] == (84, 84)]
        self.assertEqual({dtype for dtype, _ in pictures}, {torch.uint8})
        stacks_of_the_batch = [shape for _, shape in pictures if shape == (4, 1, 4, 84, 84)]
        self.assertLen(stacks_of_the_batch, 32 // 4)

    def test_a_checkpoint_from_the_gpu_is_read_onto_the_cpu(self):
        checkpoints.write(self.folder / "a.pt", {"weights": torch.ones(2, device="cuda")})
        self.assertTrue(checkpoints.read(self.folder / "a.pt")["weights"].is_cpu)

    def test_noise_drawn_on_the_gpu_follows_its_seed_and_gumbels_law(self):
        like = torch.zeros(100_000, device="cuda")
        with self.without_waiting():
            one, same = (transfers.gumbel_noise(like, np.random.default_rng(0)) for _ in range(2))
        self.assertTrue(one.equal(same))
        self.assertAlmostEqual(one.mean().item(), np.euler_gamma, delta=0.02)
        self.assertAlmostEqual(one.var().item(), np.pi**2 / 6, delta=0.05)

    def test_running_out_of_memory_says_what_to_lower(self):
        def exhaust(agent):
            if IS_REAL:
                torch.empty(2**42, device="cuda")
            raise torch.OutOfMemoryError

        with (
            mock.patch.object(ppo.PPO, "advance", exhaust),
            self.assertRaisesRegex(
                UsageError, "Lower num_envs=4 or rollout_steps=8 or batch_size=16,"
            ),
        ):
            self.learn("ppo", "cuda")
        self.assertFalse((self.folder / "run").exists())

    def test_these_tests_can_see_a_mixed_device_and_a_wait(self):
        there = torch.ones(2, device="cuda")
        with self.assertRaisesRegex(RuntimeError, "device"):
            there + torch.ones(2)
        for waits in (there.tolist, there.cpu, lambda: torch.ones(2).to("cuda")):
            with self.assertRaisesRegex(RuntimeError, "synchronizing"), self.without_waiting():
                waits()
