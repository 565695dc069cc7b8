"""Running the conformance suite in an environment, and reporting on it."""
