"""Sets for Overcooked."""

from t2rl import registry
from t2rl.configs import agent_hparams, updated
from t2rl.hparams import HParams

_FAST = {
    "model": "mlp",
    "hidden_sizes": (64, 64),
    "share_torso": True,
    # The products are too small to gain from a second thread.
    "num_threads": 1,
    "observation": "compact",
    "strict_shaping": True,
    # All episodes end in the same rollout, and the sudden fall in value would upset that update.
    "bootstrap_at_end": True,
    "num_envs": 64,
    "rollout_steps": 50,
    "num_epochs": 2,
    "batch_size": 800,
    "discount": 0.99,
    "gae_lambda": 0.9,
    # No fixed scale suits both the first rare rewards and the last frequent ones.
    "normalize_rewards": True,
    "entropy_weight": 0.1,
    "later_entropy_weights": (0.06, 0.005),
    "learning_rate": 3e-3,
    "learning_rate_schedule": "linear",
    "final_learning_rate_fraction": 0.1,
    "max_grad_norm": 0.5,
    "optimizer_epsilon": 1e-5,
}

_AMONG_A_POOL = {
    **_FAST,
    "num_envs": 384,
    "rollout_steps": 40,
    "sequence_length": 8,
    "batch_size": 2048,
    "memory_size": 32,
    # Among able partners from the start, the learner only fills pots, and never serves.
    "practice_fraction": 0.15,
    "later_entropy_weights": (0.04, 0.003),
    "reward_shaping_horizon": 12_000_000,
    "eval_episodes": 20,
    "local_eval_frequency": 1_000_000,
}

# These methods are judged by an evaluation set, so they spend little on further partners.
_IN_THE_STUDY = {
    "partner_steps": 500_000,
    "num_validation_partners": 0,
    "num_held_out_partners": 2,
}

_AMONG_A_SMALL_POOL = {**_AMONG_A_POOL, **_IN_THE_STUDY, "reward_shaping_horizon": 6_000_000}

# The learner has one seat of a kitchen, so these sizes give it as much data as self-play has.
_AMONG_COPIES = {
    **_FAST,
    **_IN_THE_STUDY,
    "num_partners": 0,
    "num_envs": 128,
    "batch_size": 1600,
    "eval_episodes": 20,
}

_ORIGINAL = {
    "observation": "ppo",
    "rollout_steps": 400,
    "sequence_length": 10,
    "num_epochs": 15,
    "normalize_rewards": True,
    "value_clip_range": 0.2,
    "entropy_weight": 0.2,
    "later_entropy_weights": (0.05, 0.01),
    "learning_rate": 5e-4,
    "max_grad_norm": 10.0,
    "optimizer_epsilon": 1e-5,
}


@registry.register_hparams
def ppo_overcooked() -> HParams:
    """Overcooked self-play: a small network on the compact observation, for a CPU."""
    return agent_hparams("ppo", **_FAST, train_steps=3_000_000, reward_shaping_horizon=3_000_000)


@registry.register_hparams
def clone_overcooked() -> HParams:
    """Overcooked: behaviour cloning of the people in saved games."""
    return agent_hparams(
        "supervised",
        model="mlp",
        hidden_sizes=(64, 64),
        num_threads=1,
        train_steps=1500,
        batch_size=128,
        use_fixed_batch_size=True,
        optimizer="adam_w",
        learning_rate=3e-3,
        learning_rate_schedule="linear",
        # A few games are soon learnt by heart, and a clone that is too sure of itself gets stuck.
        weight_decay=2.0,
        label_smoothing=0.02,
    )


@registry.register_hparams
def mappo_overcooked() -> HParams:
    """Overcooked self-play: `ppo_overcooked` with a critic that sees both cooks' observations."""
    return updated(ppo_overcooked(), central_critic=True)


@registry.register_hparams
def fcp_overcooked() -> HParams:
    """Overcooked: both stages of fictitious co-play, for a CPU."""
    return agent_hparams("fcp", **_AMONG_A_POOL, train_steps=32_000_000)


@registry.register_hparams
def fcp() -> HParams:
    """Overcooked: fictitious co-play, with the pool and the budget that `mep` has."""
    return agent_hparams("fcp", **_AMONG_A_SMALL_POOL, train_steps=12_000_000)


@registry.register_hparams
def mep() -> HParams:
    """Overcooked: a population of high entropy, then a learner that favours the hardest of it."""
    # There are far fewer rounds than in ZSC-Eval, so the scores must follow faster.
    return agent_hparams("mep", **_AMONG_A_SMALL_POOL, train_steps=12_000_000, score_decay=0.8)


@registry.register_hparams
def trajedi() -> HParams:
    """Overcooked: a population of diverse trajectories, then a learner that suits it."""
    return agent_hparams("trajedi", **_AMONG_A_SMALL_POOL, train_steps=12_000_000)


@registry.register_hparams
def hsp() -> HParams:
    """Overcooked: 12 biased cooks and 12 checkpoints of MEP, then a learner that suits them."""
    return agent_hparams(
        "hsp",
        **_AMONG_A_SMALL_POOL,
        train_steps=18_000_000,
        num_partners=4,
        num_biased_partners=12,
    )


@registry.register_hparams
def cole() -> HParams:
    """Overcooked: a learner that grows a pool of its own snapshots."""
    return agent_hparams(
        "cole", **_AMONG_COPIES, train_steps=11_000_000, reward_shaping_horizon=7_500_000
    )


@registry.register_hparams
def e3t() -> HParams:
    """Overcooked: a learner with a noisy, lagging copy of itself."""
    return agent_hparams(
        "e3t", **_AMONG_COPIES, train_steps=11_000_000, reward_shaping_horizon=10_000_000
    )


@registry.register_hparams
def ppo_overcooked_gpu() -> HParams:
    """Overcooked self-play: thousands of kitchens that step on a GPU. Not yet tuned on one."""
    return updated(
        ppo_overcooked(),
        hidden_sizes=(128, 128),
        num_envs=4096,
        batch_size=25_600,
        train_steps=100_000_000,
        reward_shaping_horizon=100_000_000,
    )


@registry.register_hparams
def ppo_overcooked_original() -> HParams:
    """Overcooked self-play: ZSC-Eval's network and values. Actors have its format. For a GPU."""
    return agent_hparams(
        "ppo",
        **_ORIGINAL,
        model="overcooked_cnn",
        train_steps=10_000_000,
        num_envs=50,
        batch_size=50 * 400,
        reward_shaping_horizon=100_000_000,
    )


@registry.register_hparams
def fcp_overcooked_original() -> HParams:
    """Overcooked: FCP with ZSC-Eval's networks and values. Actors have its format. For a GPU."""
    return agent_hparams(
        "fcp",
        **_ORIGINAL,
        model="overcooked_cnn_gru",
        train_steps=12 * 10_000_000 + 80_000_000,
        num_envs=100,
        batch_size=100 * 400,
        reward_shaping_horizon=80_000_000,
        partner_steps=10_000_000,
        partner_hparams_set="ppo_overcooked_original",
        partners_at_once=1,
        eval_episodes=20,
    )
