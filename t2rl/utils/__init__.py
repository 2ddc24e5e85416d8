"""The modules that tensor2tensor's users import from `utils`."""

from t2rl import registry, usr_dir

__all__ = ["registry", "usr_dir"]
