"""The built-in problems, one package a family.

A family's `__init__` only declares names; the module that defines a class is
imported when its name is first looked up.
"""

from t2rl.registry import list_problems as available
from t2rl.registry import problem

__all__ = ["available", "problem"]
