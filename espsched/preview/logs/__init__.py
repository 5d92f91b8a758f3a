"""Readers of training logs. `log.read_log` is the way in."""
