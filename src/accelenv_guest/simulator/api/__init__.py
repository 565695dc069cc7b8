"""The parts of torch that talk to a driver, answered without one."""
