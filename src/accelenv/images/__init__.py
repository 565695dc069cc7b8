"""Building and running the targets as container images."""
