"""Learn which treatment or price to give each case from logged decisions.

The names here are imported when they are first used, so importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pnn_dist.errors import InputError

if TYPE_CHECKING:
    from pnn_dist.api.estimator import PrescriptiveNetwork
    from pnn_dist.api.fitting import check, experiment, fit, fit_rules
    from pnn_dist.api.using import embed_table, evaluate_run, prescribe, promote, roll_back
    from pnn_dist.bundle import load
    from pnn_dist.engine.session import session

    __version__: str

__all__ = [
    "InputError", "PrescriptiveNetwork", "__version__", "check", "embed_table", "evaluate_run", "experiment", "fit",
    "fit_rules", "load", "prescribe", "promote", "roll_back", "session",
]  # fmt: skip

_MODULES = {
    "PrescriptiveNetwork": "api.estimator",
    **dict.fromkeys(["check", "experiment", "fit", "fit_rules"], "api.fitting"),
    **dict.fromkeys(["embed_table", "evaluate_run", "prescribe", "promote", "roll_back"], "api.using"),
    "load": "bundle",
    "session": "engine.session",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("pnn-dist")
    if name == "embed":
        return import_module("pnn_dist.embed")
    if name not in _MODULES:
        raise AttributeError(f"module 'pnn_dist' has no attribute {name!r}")
    return getattr(import_module(f"pnn_dist.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "embed"]
