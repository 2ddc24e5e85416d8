"""Registered networks.

Each is called with `(observation_space, action_space, hparams)`, where `hparams`
is an instance of its `hparam_group`, or None if it has none.
"""
