"""Tables, charts and comparisons of a plan, and the check of a training log against it."""
