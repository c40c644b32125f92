"""The saved model: write it, load it, prescribe with it."""

from pnn_dist.bundle.format import load, save
from pnn_dist.bundle.model import Bundle, Card, Using

__all__ = ["Bundle", "Card", "Using", "load", "save"]
