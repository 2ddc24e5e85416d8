"""Packs what this version of t2rl stores, for later versions to be tested on.

Run it with the next number when a format's version rises or an agent is added. Never rewrite an
archive that a release has shipped.

    T2RL_OFFLINE=1 python -m tests.stored.make 3
"""

import contextlib
import json
import os
import pathlib
import shutil
import sys
import tarfile
import tempfile

import torch

import t2rl
from t2rl import registry, usr_dir
from t2rl.problems.atari import T2TGymEnv
from t2rl.problems.overcooked.partners.players import SCRIPTED
from t2rl.problems.overcooked.play import study
from t2rl.problems.overcooked.zero_shot import commands
from t2rl.trainer.commands import compare_command, sweep_command
from tests import small_runs
from tests.problems.overcooked.play.games import SIMPLE, play_well
from tests.problems.overcooked.zero_shot_test import TINY_SET
from tests.text.case import PROBLEMS

FOLDER = pathlib.Path(__file__).resolve().parent
SWEEP = ["--problem=cart_pole", "--hparams_range=ppo_range", "--seeds=0", "--output_dir=sweep"]
SWEEP += ["--device=cpu", "--train_steps=64", f"--hparams={small_runs.RUNS['ppo'][1]}"]
STUDY = ["--problems=cart_pole", "--methods=ppo,brief:ppo(num_epochs=1)", "--output_dir=study"]
STUDY += ["--device=cpu", "--train_steps=64", f"--hparams={small_runs.RUNS['ppo'][1]}"]
TEXT = "hidden_size=8,filter_size=8,num_hidden_layers=1,num_heads=1,extra_length=3"


def sum_of_weights(run):
    return torch.nn.utils.parameters_to_vector(t2rl.load(run).parameters()).abs().sum().item()


def study_with_people():
    return study.opened(pathlib.Path("kitchen/people"), SIMPLE, [SCRIPTED], 1, 0.1875)


def _store_a_kitchen():
    """An evaluation set, and a study whose participant left ten steps into their game."""
    identity = commands.build("simple", TINY_SET, data_dir="kitchen").identity
    pathlib.Path("kitchen/identity.json").write_text(json.dumps(identity))
    with study_with_people() as host:
        host.handle({"type": "enrol"})
        play_well(host.game)
        host.game_over()
        host.game.begin()
        for action in range(10):
            host.game.step(action % 6)


def _store():
    small_runs.provide_models()
    for path in pathlib.Path("solver").iterdir():
        # These times are in the reply cache's keys, and an archive keeps only whole seconds.
        os.utime(path, (0, 0))
    usr_dir.import_usr_dir(PROBLEMS)
    runs = small_runs.RUNS | {"text": ("toy_shout", TEXT, 10)}
    for name, (problem, hparams, steps) in runs.items():
        flags = {"train_steps": steps, "output_dir": f"runs/{name}", "device": "cpu"}
        hparams += "" if "keep_checkpoint_max" in hparams else ",keep_checkpoint_max=1"
        t2rl.train(problem, hparams, **flags)
    pathlib.Path("weights.json").write_text(
        json.dumps({n: sum_of_weights(f"runs/{n}") for n in runs if n != "dcf"})
    )
    sweep_command.main(["t2rl-sweep", *SWEEP, "--autotune_max_trials=1"])
    compare_command.main(["t2rl-compare", *STUDY, "--seeds=1"])
    _store_a_kitchen()
    env = T2TGymEnv("CartPole-v1", should_derive_observation_space=False)
    env.start_new_epoch(0)
    env.reset(), env.step([0]), env.step([1]), env.reset()
    env.generate_data("rollouts")
    registry.problem("toy_shout").generate_data("cache/data")


def _leave_out_this_machine():
    for pattern in ("events.*", "report.html", "*.png", "*.pdf", "*.log", "*.lock"):
        for path in pathlib.Path().rglob(pattern):
            path.unlink()
    for path in pathlib.Path().rglob("run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"usr_dir": None, "command": ""}))


def _anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(number):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["T2RL_CACHE_DIR"] = "cache"
        _store()
        _leave_out_this_machine()
        shutil.rmtree("cache/tmp")
        with tarfile.open(FOLDER / f"stored-{number}.tar.xz", "x:xz") as archive:
            for path in sorted(pathlib.Path().iterdir()):
                archive.add(path, filter=_anonymous)


if __name__ == "__main__":
    main(int(sys.argv[1]))
