"""Optimizer factories and parameter groups. Only the backends import a framework."""
