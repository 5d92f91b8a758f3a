"""torch's own optimizers and schedulers, which several frameworks name."""
