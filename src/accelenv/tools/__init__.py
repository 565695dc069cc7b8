"""Running uv, rattler and git. What they print becomes a typed failure here, and nowhere else."""
