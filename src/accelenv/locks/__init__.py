"""Specs, the lock formats, and how one becomes the other."""
