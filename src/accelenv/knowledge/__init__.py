"""Every table of versions and names. Each fact stands here once."""
