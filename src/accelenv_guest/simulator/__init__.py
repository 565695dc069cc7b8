"""A simulated accelerator for torch. docs/architecture.md says how the parts fit.

Importing this package imports no torch: `boot.simulate` acts once the program does.
"""
