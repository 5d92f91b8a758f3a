"""One module for each host framework. Each imports its host; this package imports none."""
