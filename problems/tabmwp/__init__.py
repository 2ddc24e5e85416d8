"""TabMWP: choosing worked examples for a language model that answers questions about tables."""

from t2rl.problems.tabmwp.prompts import FORMATS, problem_name
from t2rl.registry import Registries

for _prompt_format in FORMATS:
    Registries.problems.declare(problem_name(_prompt_format), "t2rl.problems.tabmwp.problem")
