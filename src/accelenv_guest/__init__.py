"""Code that runs inside a target. It imports only the standard library, pytest and the frameworks."""
