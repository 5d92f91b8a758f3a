"""From a training log to arrays.

`log.read_log` reads a file's columns, and `readings.readings_of` gives the updates that its rows
may stand for. `history.read_history` does both for those who need only rates and losses.
"""
