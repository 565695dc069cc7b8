"""Measuring training steps, for `accelenv bench`."""
