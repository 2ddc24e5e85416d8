"""The library's own agents, models and optimisers, declared so that listing them is quick."""

from t2rl.registry import Registries

Registries.agents.declare("crossq", "t2rl.agents.crossq")
Registries.agents.declare("dqn", "t2rl.agents.dqn")
Registries.agents.declare("overlapped_ppo", "t2rl.agents.overlapped_ppo")
Registries.agents.declare("ppo", "t2rl.agents.ppo")
Registries.agents.declare("pqn", "t2rl.agents.pqn")
Registries.agents.declare("prompt_awr", "t2rl.agents.prompt_awr")
Registries.agents.declare("prompt_bandit", "t2rl.agents.prompt_bandit")
Registries.agents.declare("prompt_pg", "t2rl.agents.prompt_pg")
Registries.agents.declare("sac", "t2rl.agents.sac")
Registries.agents.declare("supervised", "t2rl.agents.supervised")
Registries.agents.declare("td3", "t2rl.agents.td3")

Registries.models.declare("mlp", "t2rl.models.mlp")
Registries.models.declare("multi_input", "t2rl.models.multi_input")
Registries.models.declare("nature_cnn", "t2rl.models.nature_cnn")
Registries.models.declare("sentence_encoder", "t2rl.models.sentence_encoder")
Registries.models.declare("text_encoder", "t2rl.models.text_encoder")
Registries.models.declare("transformer", "t2rl.models.transformer")

for _name in ("normed_cnn", "normed_grid_cnn", "normed_mlp"):
    Registries.models.declare(_name, "t2rl.models.normed")

for _name in ("adam", "adam_w", "muon", "rms_prop", "sgd"):
    Registries.optimizers.declare(_name, "t2rl.optimizers")
