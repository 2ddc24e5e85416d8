"""The library's own agents, models and optimisers, declared so that listing them is quick."""

from t2rl.registry import Registries

Registries.agents.declare("prompt_pg", "t2rl.agents.prompt_pg")

Registries.models.declare("text_encoder", "t2rl.models.text_encoder")

for _name in ("adam", "adam_w", "rms_prop", "sgd"):
    Registries.optimizers.declare(_name, "t2rl.optimizers")
