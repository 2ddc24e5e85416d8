"""Sets for bAbI."""

from t2rl import registry
from t2rl.configs import agent_hparams, defaults_of, updated
from t2rl.hparams import HParams


def _for_model(model: str, **values: object) -> HParams:
    hparams = agent_hparams(
        "supervised",
        **defaults_of(registry.model(model).hparam_group),
        model=model,
        batch_size=32,
        use_fixed_batch_size=True,
        learning_rate_schedule="linear",
        max_grad_norm=1.0,
        # At these sizes a second thread gains little, and costs much on a busy machine.
        num_threads=1,
    )
    return updated(hparams, **values)


@registry.register_hparams
def babi() -> HParams:
    """bAbI: match_transformer on one task of 1,000 questions."""
    return _for_model(
        "match_transformer",
        train_steps=2500,
        optimizer="muon",
        learning_rate=0.004,
        warmup_fraction=0.03,
        weight_decay=0.1,
    )


@registry.register_hparams
def babi_quick() -> HParams:
    """bAbI: a fifth as long, for the tasks whose answer is in one sentence."""
    return updated(babi(), train_steps=500)


@registry.register_hparams
def babi_10k() -> HParams:
    """bAbI: match_transformer on one task of 10,000 questions."""
    return updated(babi(), train_steps=4000)


@registry.register_hparams
def babi_joint() -> HParams:
    """bAbI: one match_transformer for all tasks, of 1,000 questions each."""
    return updated(babi(), train_steps=8000)


@registry.register_hparams
def babi_joint_10k() -> HParams:
    """bAbI: one match_transformer for all tasks, of 10,000 questions each."""
    return updated(babi_joint(), train_steps=30_000)


@registry.register_hparams
def memory_network() -> HParams:
    """bAbI: the end-to-end memory network on one task."""
    return _for_model("memory_network", train_steps=4000, learning_rate=0.01)


@registry.register_hparams
def memory_network_joint() -> HParams:
    """bAbI: one end-to-end memory network for all tasks."""
    return updated(memory_network(), train_steps=35_000, learning_rate=0.005)
