import helper
import plugin

print("old code", helper.__version__, plugin.__version__)
