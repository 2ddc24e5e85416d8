"""Steps a CPU-second beside Stable-Baselines3, with equal networks, batches and epochs.

The two train in alternate turns on one thread, so a busy or drifting machine slows both alike.
It needs the peers and mujoco extras.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ale_py
import gymnasium
import stable_baselines3
import torch
from absl import app, flags
from stable_baselines3.common import env_util, vec_env

from benchmarks.agents import agent_of, seconds_to
from benchmarks.reporting import report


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


def peer_hopper(seed: int) -> stable_baselines3.SAC:
    """Returns the peer with the Zoo's values, but learning from the start."""
    return stable_baselines3.SAC("MlpPolicy", "Hopper-v5", seed=seed, device="cpu")


def sbx_hopper(seed: int) -> Any:
    """Returns SBX's SAC with the same values, which are its defaults too."""
    import sbx

    return sbx.SAC("MlpPolicy", "Hopper-v5", seed=seed)


class _Comparison(NamedTuple):
    problem: str
    hparams: str
    make_peer: Callable[[int], Any]
    steps_a_turn: int
    target: float
    peer_name: str = "Stable-Baselines3"


_AS_THE_PEER = (
    "sac,model=mlp,hidden_sizes=[256,256],critic_hidden_sizes=[256,256],critic_layer_norm=false,"
    "batch_size=256,num_envs=1,train_frequency=1,actor_delay=1,n_step=1,learning_starts=100,"
    "normalize_observations=false,normalize_rewards=false"
)
_PONG = "gym_pong_no_frameskip-v4_random"
_COMPARISONS = {
    "cart_pole": _Comparison("cart_pole", "ppo_cart_pole", peer_cart_pole, 8192, 6),
    "cart_pole_zoo": _Comparison("cart_pole", "ppo_cart_pole_zoo", peer_cart_pole_zoo, 1024, 6),
    "hopper": _Comparison("gym:Hopper-v5", _AS_THE_PEER, peer_hopper, 256, 3),
    "pong": _Comparison(_PONG, "ppo_atari_zoo,emulator_threads=1", peer_pong, 1024, 2),
}
_USUAL = list(_COMPARISONS)
# jax_speed asks for this one, in a Python that has SBX.
_COMPARISONS["hopper_sbx"] = _Comparison("gym:Hopper-v5", _AS_THE_PEER, sbx_hopper, 256, 1, "SBX")
_CHOSEN = flags.DEFINE_multi_enum("game", _USUAL, list(_COMPARISONS), "Which to run.")
_TURNS = flags.DEFINE_integer("turns", 5, "Timed turns of each side, after one that is not.")


def main(_: list[str]) -> None:
    torch.set_num_threads(1)
    for name in _CHOSEN.value:
        problem_name, hparams, make_peer, steps, target, peer_name = _COMPARISONS[name]
        agent, peer = agent_of(problem_name, hparams), make_peer(0)
        ours, theirs = [], []
        for turn in range(1, _TURNS.value + 2):
            ours.append(seconds_to(agent, turn * steps))
            started = time.process_time()
            peer.learn(steps, reset_num_timesteps=False)
            theirs.append(time.process_time() - started)
        assert agent.step == peer.num_timesteps
        agent.close()
        for side, seconds in (("t2rl", ours), (peer_name, theirs)):
            report(f"{name}, {side}", _TURNS.value * steps / sum(seconds[1:]), unit="steps/s")
        report(f"{name}, ratio", sum(theirs[1:]) / sum(ours[1:]), at_least=target)


if __name__ == "__main__":
    app.run(main)
