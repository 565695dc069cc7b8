"""From a log to its causes.

`reading` streams the log, `phrases` finds the catalogue's phrases in it, `story` works out which error ended the run,
and `ranking` weighs the causes by both.
"""
