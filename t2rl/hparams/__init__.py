"""Hyperparameters: the mutable bag that users edit, and the typed groups that code reads."""

from t2rl.hparams.bag import HParams, pprint_hparams
from t2rl.hparams.groups import HParamGroup, declared_fields, hparam
from t2rl.hparams.overrides import parse_values
from t2rl.hparams.ranged import RangedHParams

__all__ = [
    "HParamGroup",
    "HParams",
    "RangedHParams",
    "declared_fields",
    "hparam",
    "parse_values",
    "pprint_hparams",
]
