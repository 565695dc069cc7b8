"""Starting a program under the simulated accelerator, and reporting on it. The simulator itself is guest code."""
