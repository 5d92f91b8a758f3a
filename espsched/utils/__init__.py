"""Errors, numbers, units and imports. Standard library and PyYAML only."""
