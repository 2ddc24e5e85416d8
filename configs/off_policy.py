"""The sets of SAC, TD3 and CrossQ."""

from typing import Any

from t2rl import registry
from t2rl.configs import agent_hparams, updated
from t2rl.hparams import HParams

_SHARED: dict[str, Any] = {
    "train_steps": 300_000,
    "num_threads": 1,
    "num_envs": 8,
    "replay_size": 300_000,
    "learning_starts": 5000,
    "batch_size": 128,
    "train_frequency": 4,
    "n_step": 3,
    "noise_persistence": 64.0,
    "critic_hidden_sizes": (128, 128),
    "normalize_observations": True,
    "normalize_rewards": True,
    "reward_scale": 0.1,
    "learning_rate": 2e-3,
    "learning_rate_schedule": "linear",
    "final_learning_rate_fraction": 0.1,
}


@registry.register_hparams
def sac() -> HParams:
    """Bounded continuous or Discrete actions: SAC."""
    return agent_hparams(
        "sac",
        **_SHARED,
        # With less entropy, Hopper can settle for diving forwards.
        initial_temperature=0.1,
        target_entropy=-0.3,
        critic_layer_norm=True,
        target_update_rate=0.02,
    )


@registry.register_hparams
def td3() -> HParams:
    """Bounded continuous actions: TD3."""
    return agent_hparams(
        "td3", **_SHARED, exploration_noise=0.3, critic_layer_norm=True, target_update_rate=0.04
    )


@registry.register_hparams
def crossq() -> HParams:
    """Bounded continuous or Discrete actions: CrossQ."""
    own: dict[str, Any] = {"learning_rate": 6e-3, "momentum": 0.5, "initial_temperature": 0.02}
    return agent_hparams("crossq", **_SHARED | own)


@registry.register_hparams
def sac_mujoco() -> HParams:
    """MuJoCo's bodies: SAC, with larger batches and raw observations, for two million steps."""
    return updated(
        sac(),
        model="mlp",
        hidden_sizes=(128, 128),
        train_steps=2_000_000,
        replay_size=500_000,
        num_envs=16,
        learning_starts=16_000,
        batch_size=256,
        learning_rate=1e-3,
        # With standardised ones, half of HalfCheetah's runs keep a gait that levels off at 6,000.
        normalize_observations=False,
        # With the noise and the entropy of `sac`, HalfCheetah learns far more slowly.
        noise_persistence=1.0,
        target_entropy=-1.0,
        n_step=1,
        pessimism=0.3,
    )


@registry.register_hparams
def sac_box2d() -> HParams:
    """LunarLander and BipedalWalker: `sac_mujoco`, for 500,000 steps."""
    return updated(sac_mujoco(), train_steps=500_000)


@registry.register_hparams
def sac_her() -> HParams:
    """Goal environments, such as Gymnasium-Robotics': SAC with hindsight."""
    calmer = {"initial_temperature": 0.02, "target_entropy": -1.0}
    return updated(sac(), her=True, n_step=1, discount=0.95, learning_starts=2000, **calmer)
