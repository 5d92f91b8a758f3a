# The Trainer supplies the length of the run, so the shares below follow --epochs and the data.
lr: 1e-3
weight-decay: 0.01
max-grad-norm: 1.0
optim-scheduler: wsd
wsd-warmup: 10%
wsd-decay: 40%
wsd-end: 0.05x
