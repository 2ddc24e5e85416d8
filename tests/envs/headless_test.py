"""A MuJoCo run on a machine with no display."""

import os

import pytest

from tests import support


@pytest.mark.slow
class HeadlessTest(support.TestCase):
    def trained(self, **variables):
        """Returns what the trainer said, and its report."""
        pytest.importorskip("mujoco")
        own = {k: v for k, v in os.environ.items() if k != "MUJOCO_GL" and "DISPLAY" not in k}
        run = self.scratch() / "run"
        flags = ["--problem=gym:Hopper-v5", "--hparams=sac,eval_episodes=1,eval_max_steps=3"]
        flags += ["--train_steps=8", f"--output_dir={run}"]
        finished = support.run(support.TRAINER, *flags, env=own | variables)
        self.assertEqual(finished.returncode, 0, finished.stderr)
        self.assertNotIn("Traceback", finished.stderr)
        return finished.stderr, (run / "report.html").read_text()

    def test_the_report_has_a_video(self):
        said, report = self.trained()
        if "apt install libosmesa6" in said:
            self.skipTest("This machine has neither OSMesa nor EGL.")
        self.assertIn("image/gif", report)

    def test_a_warning_is_not_repeated_for_each_copy(self):
        pytest.importorskip("mujoco")
        folder = self.scratch()
        flags = ["--problem=gym:HalfCheetah-v5", "--hparams=sac,eval_episodes=3,eval_max_steps=3"]
        finished = support.run(support.TRAINER, *flags, "--train_steps=8", cwd=folder)
        self.assertEqual(finished.returncode, 0, finished.stderr)
        self.assertLessEqual(finished.stderr.count("settotalmass"), 1)
        self.assertEqual([each.name for each in folder.iterdir()], ["runs"])

    def test_without_a_backend_the_run_ends_well_and_names_the_cure(self):
        said, report = self.trained(MUJOCO_GL="glfw")
        self.assertIn("apt install libosmesa6", said)
        self.assertNotIn("image/gif", report)
