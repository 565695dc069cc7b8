"""Locked, tested deep-learning environments. This package is the host side: it imports no framework."""

__version__ = "0.1.0"
