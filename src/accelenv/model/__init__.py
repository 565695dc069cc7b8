"""The values that the other layers pass around: requirements, targets and locks. None of them knows a path."""
