"""Starting a program inside an environment."""
