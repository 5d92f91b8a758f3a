"""One reader for each framework. Each fills in a `Recipe` from a `Section`."""
