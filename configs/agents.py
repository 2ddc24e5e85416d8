"""The general sets, for any environment."""

from t2rl import registry
from t2rl.configs import agent_hparams, updated
from t2rl.hparams import HParams


@registry.register_hparams
def ppo() -> HParams:
    """Any environment: PPO with normalised observations and rewards."""
    return agent_hparams(
        "ppo",
        train_steps=204_800,
        num_threads=1,
        num_envs=16,
        rollout_steps=64,
        num_epochs=6,
        entropy_weight=0.003,
        overshoot_weight=0.3,
        normalize_observations=True,
        normalize_rewards=True,
        learning_rate=2e-3,
        learning_rate_schedule="linear",
        max_grad_norm=0.5,
        optimizer_epsilon=1e-5,
    )


@registry.register_hparams
def ppo_tanh() -> HParams:
    """Environments whose goal is rarely reached by chance: `ppo` with an `mlp` of tanh layers."""
    # With relu, the policy often settles before it has seen Acrobot's goal.
    return updated(ppo(), model="mlp", activation="tanh")


@registry.register_hparams
def ppo_paper() -> HParams:
    """Control: the PPO paper's values for MuJoCo, with the usual normalisation."""
    return agent_hparams(
        "ppo",
        model="mlp",
        activation="tanh",
        train_steps=1_000_000,
        num_threads=1,
        num_envs=1,
        rollout_steps=2048,
        num_epochs=10,
        batch_size=64,
        normalize_observations=True,
        normalize_rewards=True,
        learning_rate=3e-4,
        learning_rate_schedule="linear",
        max_grad_norm=0.5,
        optimizer_epsilon=1e-5,
    )


@registry.register_hparams
def ppo_pixels() -> HParams:
    """Any environment that shows pictures: PPO with the values that are usual for Atari."""
    return agent_hparams(
        "ppo",
        model="nature_cnn",
        train_steps=1_000_000,
        share_torso=True,
        clip_range=0.1,
        entropy_weight=0.01,
        normalize_rewards=True,
        learning_rate=2.5e-4,
        learning_rate_schedule="linear",
        max_grad_norm=0.5,
        optimizer_epsilon=1e-5,
        eval_episodes=10,
        validation_episodes=2,
        eval_sample_actions=True,
    )


@registry.register_hparams
def ppo_multi_input() -> HParams:
    """Any environment whose observations hold pictures among other things."""
    return updated(ppo_pixels(), model="multi_input", normalize_observations=True)


@registry.register_hparams
def dqn() -> HParams:
    """Any environment with discrete actions: double, dueling, 10-step DQN."""
    return agent_hparams(
        "dqn",
        train_steps=192_000,
        num_threads=1,
        num_envs=64,
        normalize_rewards=True,
        reward_scale=0.1,
        replay_size=200_000,
        batch_size=256,
        train_frequency=32,
        target_update_interval=1920,
        double_q=True,
        dueling=True,
        n_step=10,
        # With less, the replay holds too few recoveries, and CartPole's cart drifts off.
        epsilon_end=0.4,
        exploration_fraction=0.3,
        normalize_observations=True,
        learning_rate=4e-3,
        learning_rate_schedule="linear",
        max_grad_norm=10.0,
    )
