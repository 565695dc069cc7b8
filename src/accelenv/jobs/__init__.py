"""Cluster jobs. A job is a value, which a template renders and a scheduler takes."""
