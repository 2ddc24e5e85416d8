"""Sets for Wi-Fi channel access."""

from t2rl import registry
from t2rl.configs import agent_hparams, defaults_of
from t2rl.hparams import HParams
from t2rl.problems.wifi.hparams import ChannelHParams, MeasurementHParams


@registry.register_hparams
def dcf() -> HParams:
    """Wi-Fi: 802.11's backoff, simulated. There is nothing to learn."""
    return agent_hparams(
        "dcf", **defaults_of(ChannelHParams, MeasurementHParams), train_steps=1_000_000
    )
