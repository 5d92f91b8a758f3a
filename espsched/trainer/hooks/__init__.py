"""The hooks, a file for each. Import them from `espsched.trainer`."""
