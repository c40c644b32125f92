"""Tables, notes and images as numbers. The encoders load torch, so they are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pnn_dist.embed.image import ImageEncoder
    from pnn_dist.embed.text import TextEncoder

__all__ = ["ImageEncoder", "TextEncoder"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{name.removesuffix('Encoder').lower()}"), name)
