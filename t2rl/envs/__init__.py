"""Batched environments, and the processes that run ordinary ones."""
