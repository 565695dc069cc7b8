"""Stand-ins for libraries' GPU kernels. Each takes its kernel's memory, and computes the right values or is a limit."""
