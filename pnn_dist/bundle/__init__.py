"""The saved model: write it, publish it, load it, prescribe with it."""

from pnn_dist.bundle.format import save
from pnn_dist.bundle.model import Bundle, Card, Using
from pnn_dist.bundle.registry import load

__all__ = ["Bundle", "Card", "Using", "load", "save"]
