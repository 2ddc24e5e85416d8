"""Sets that are tuned for one control task."""

from t2rl import registry
from t2rl.configs import updated
from t2rl.configs.agents import dqn, ppo, ppo_paper, ppo_tanh
from t2rl.hparams import HParams


@registry.register_hparams
def ppo_cart_pole_zoo() -> HParams:
    """CartPole: the values of RL Baselines3 Zoo."""
    return updated(
        ppo_paper(),
        train_steps=100_000,
        num_envs=8,
        rollout_steps=32,
        num_epochs=20,
        batch_size=256,
        discount=0.98,
        gae_lambda=0.8,
        learning_rate=1e-3,
        clip_range_schedule="linear",
        normalize_observations=False,
        normalize_rewards=False,
    )


@registry.register_hparams
def ppo_cart_pole() -> HParams:
    """CartPole: PPO, tuned to finish in seconds."""
    return updated(
        ppo_tanh(),
        train_steps=65_536,
        num_envs=64,
        rollout_steps=32,
        num_epochs=4,
        batch_size=512,
        entropy_weight=0.0,
        learning_rate=3e-3,
        # Once the pole never falls, standardised noise would walk the policy off the track.
        least_advantage_spread=0.5,
    )


@registry.register_hparams
def ppo_frozen_lake() -> HParams:
    """FrozenLake: PPO, tuned."""
    # On slippery ice long returns are mostly noise, and the policy settles too early on them.
    return updated(ppo_tanh(), entropy_weight=0.02, gae_lambda=0.8)


@registry.register_hparams
def ppo_pendulum() -> HParams:
    """Pendulum: PPO, tuned."""
    return updated(
        ppo(),
        model="mlp",
        train_steps=122_880,
        num_envs=32,
        discount=0.97,
        gae_lambda=0.9,
        num_epochs=10,
        batch_size=256,
        entropy_weight=0.01,
    )


@registry.register_hparams
def ppo_box2d() -> HParams:
    """Box2D: PPO, tuned on LunarLander."""
    # With a shorter horizon, the lander hovers for long before it learns to come to rest.
    horizon = {"discount": 0.999, "gae_lambda": 0.98}
    return updated(ppo(), train_steps=1_000_000, entropy_weight=0.01, **horizon)


@registry.register_hparams
def dqn_mountain_car() -> HParams:
    """MountainCar: DQN, tuned."""
    # Pushes that change at each step cancel out, and never reach the flag.
    return updated(dqn(), exploration_repeat=16, epsilon_end=0.1, train_frequency=64)
