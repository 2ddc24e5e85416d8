"""Ranges for t2rl-sweep, one for each algorithm."""

from t2rl import registry
from t2rl.hparams import RangedHParams


@registry.register_ranged_hparams
def ppo_range(ranges: RangedHParams) -> None:
    ranges.set_float("learning_rate", 1e-4, 1e-2, scale=ranges.LOG_SCALE)
    ranges.set_float("entropy_weight", 1e-4, 0.1, scale=ranges.LOG_SCALE)
    ranges.set_discrete("discount", [0.95, 0.98, 0.99, 0.995])
    ranges.set_discrete("gae_lambda", [0.8, 0.9, 0.95, 0.98])
    ranges.set_discrete("clip_range", [0.1, 0.2, 0.3])
    ranges.set_discrete("num_epochs", [2, 4, 8])


@registry.register_ranged_hparams
def dqn_range(ranges: RangedHParams) -> None:
    ranges.set_float("learning_rate", 5e-5, 5e-3, scale=ranges.LOG_SCALE)
    ranges.set_float("exploration_fraction", 0.05, 0.5)
    ranges.set_int("target_update_interval", 100, 10_000, scale=ranges.LOG_SCALE)
    ranges.set_discrete("batch_size", [32, 64, 128, 256])
    ranges.set_discrete("n_step", [1, 3, 5])
    ranges.set_categorical("double_q", [False, True])


@registry.register_ranged_hparams
def prompt_pg_range(ranges: RangedHParams) -> None:
    ranges.set_float("learning_rate", 1e-4, 1e-2, scale=ranges.LOG_SCALE)
    ranges.set_float("entropy_weight", 1e-4, 0.1, scale=ranges.LOG_SCALE)
    ranges.set_float("weight_decay", 1e-4, 0.1, scale=ranges.LOG_SCALE)
    ranges.set_discrete("samples_per_question", [2, 5, 10])
