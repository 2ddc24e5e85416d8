"""Flags, the run loop, the run directory and reports."""
