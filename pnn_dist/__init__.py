"""Learn which treatment or price to give each case from logged decisions.

The functions here import what they need when they are called, so importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pnn_dist.errors import InputError

if TYPE_CHECKING:
    from pnn_dist.api import check, embed_table, evaluate_run, experiment, fit, fit_rules, prescribe, promote, roll_back
    from pnn_dist.bundle import load
    from pnn_dist.engine.session import session

__all__ = [
    "InputError",
    "check",
    "embed_table",
    "evaluate_run",
    "experiment",
    "fit",
    "fit_rules",
    "load",
    "prescribe",
    "promote",
    "roll_back",
    "session",
]

_HOMES = {"load": "bundle", "session": "engine.session"}


def __getattr__(name: str) -> Any:
    if name == "embed":
        return import_module("pnn_dist.embed")
    if name not in __all__:
        raise AttributeError(f"module 'pnn_dist' has no attribute {name!r}")
    return getattr(import_module(f"pnn_dist.{_HOMES.get(name, 'api')}"), name)
