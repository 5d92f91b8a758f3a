# The shares below are of the whole run, so they follow --epochs and the size of the data.
epochs: 1
lr: 1e-3
weight-decay: 0.01
max-grad-norm: 1.0
optim-scheduler: wsd
wsd-warmup: 10%
wsd-decay: 40%
wsd-end: 0.05x
