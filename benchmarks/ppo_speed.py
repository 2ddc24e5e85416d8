"""PPO beside Stable-Baselines3's, with equal settings: steps a second on CartPole and Pong.

pip install -e '.[peers]'
python -m benchmarks.ppo_speed
"""

import statistics
import tempfile
import time

import ale_py
import gymnasium
import stable_baselines3
from absl import app, flags
from stable_baselines3.common import env_util, vec_env

import t2rl
from benchmarks.reporting import report

_NAMES = ["cart_pole", "cart_pole_zoo", "pong"]
_GAMES = flags.DEFINE_multi_enum("game", _NAMES, _NAMES, "Which comparisons to run.")
_REPEATS = flags.DEFINE_integer("repeats", 3, "Alternating runs of each side; the median counts.")
_CART_POLE_STEPS = flags.DEFINE_integer("cart_pole_steps", 40_960, "Steps in a CartPole run.")
_PONG_STEPS = flags.DEFINE_integer("pong_steps", 3072, "Steps in a Pong run.")

_SHORT_EVALUATION = "eval_episodes=1,validation_episodes=1,eval_max_steps=1"


def peer_cart_pole(seed: int) -> stable_baselines3.PPO:
    """Returns the peer with the values of ppo_cart_pole, the problem's default set."""
    return stable_baselines3.PPO(
        "MlpPolicy",
        vec_env.VecNormalize(env_util.make_vec_env("CartPole-v1", 64, seed)),
        n_steps=32,
        batch_size=512,
        n_epochs=4,
        learning_rate=lambda left: 3e-3 * left,
        seed=seed,
        device="cpu",
    )


def peer_cart_pole_zoo(seed: int) -> stable_baselines3.PPO:
    """Returns the peer with RL Baselines3 Zoo's tuned values, which ppo_cart_pole_zoo has too."""
    return stable_baselines3.PPO(
        "MlpPolicy",
        env_util.make_vec_env("CartPole-v1", 8, seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=seed,
        device="cpu",
    )


def peer_pong(seed: int, device: str = "cpu") -> stable_baselines3.PPO:
    """Returns the peer with the Zoo's Atari values, which ppo_atari_zoo has too."""
    gymnasium.register_envs(ale_py)
    return stable_baselines3.PPO(
        "CnnPolicy",
        vec_env.VecFrameStack(env_util.make_atari_env("PongNoFrameskip-v4", 8, seed), 4),
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        ent_coef=0.01,
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        seed=seed,
        device=device,
    )


def peer_seconds(peer: stable_baselines3.PPO, steps: int) -> float:
    started = time.perf_counter()
    peer.learn(steps)
    return time.perf_counter() - started


def our_seconds(problem: str, hparams_set: str, steps: int, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return t2rl.train(
            problem,
            f"{hparams_set},{_SHORT_EVALUATION}",
            train_steps=steps,
            random_seed=seed,
            output_dir=folder,
            device="cpu",
        )["train_seconds"]


def main(_: list[str]) -> None:
    comparisons = {
        "cart_pole": ("cart_pole", "ppo_cart_pole", peer_cart_pole, _CART_POLE_STEPS, 3),
        "cart_pole_zoo": (
            "cart_pole",
            "ppo_cart_pole_zoo",
            peer_cart_pole_zoo,
            _CART_POLE_STEPS,
            3,
        ),
        "pong": ("gym_pong_no_frameskip-v4_random", "ppo_atari_zoo", peer_pong, _PONG_STEPS, 1.5),
    }
    for game in _GAMES.value:
        problem, hparams_set, make_peer, steps, target = comparisons[game]
        ours, theirs = [], []
        for seed in range(_REPEATS.value):
            ours.append(steps.value / our_seconds(problem, hparams_set, steps.value, seed))
            theirs.append(steps.value / peer_seconds(make_peer(seed), steps.value))
        report(f"{game}, t2rl", statistics.median(ours), unit="steps/s")
        report(f"{game}, Stable-Baselines3", statistics.median(theirs), unit="steps/s")
        ratio = statistics.median(ours) / statistics.median(theirs)
        report(f"{game}, ratio", ratio, at_least=target)


if __name__ == "__main__":
    app.run(main)
