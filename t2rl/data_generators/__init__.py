"""Text problems, under the module names that tensor2tensor gives them."""

from t2rl import problem

__all__ = ["problem"]
