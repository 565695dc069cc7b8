"""Reading what a repository says: its dependency files, its imports and its shell scripts."""
