"""bAbI: twenty kinds of question about short stories (Weston et al., arXiv:1502.05698)."""

from t2rl.problems.babi.tasks import VARIANTS
from t2rl.registry import Registries

REGISTERED_PROBLEMS = [variant.name for variant in VARIANTS]

for _name in REGISTERED_PROBLEMS:
    Registries.problems.declare(_name, "t2rl.problems.babi.problem")

Registries.models.declare("match_transformer", "t2rl.problems.babi.match_transformer")
Registries.models.declare("memory_network", "t2rl.problems.babi.memory_network")
