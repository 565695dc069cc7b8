"""A project and the targets: their settings, their lock files, and whether those are current."""
