"""Runs and trains TensorFlow models on every core, with no TensorFlow installed."""

from importlib import import_module
from typing import Any

from ringstep import errors
from ringstep._native import __version__

__all__ = ["__version__", "errors"]


def __getattr__(name: str) -> Any:
    if name in ("export", "fit", "function"):
        return getattr(import_module("ringstep._keras"), name)
    raise AttributeError(f"module 'ringstep' has no attribute {name!r}")
