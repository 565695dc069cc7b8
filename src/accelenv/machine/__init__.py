"""Facts about this machine, and pure rules over them."""
