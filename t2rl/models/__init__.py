"""Registered networks.

Each is called with `(observation_space, action_space, hparams)`, where `hparams`
is an instance of its `hparam_group`, or None if it has none.

For PPO and DQN a model is a torso: it turns float observations [batch, ...] into features
[batch, output_size], and the agent adds the heads. One with a `memory_size` is recurrent,
and is called as `t2rl.models.recurrent.Recurrent` is.
"""
