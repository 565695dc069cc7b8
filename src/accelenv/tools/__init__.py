"""Calls of rattler and uv, each in a child process."""
