# The recipe's defaults. A flag given to run.sh overrides its line here, and so does --config FILE.
optim: adamw
lr: 1e-2
max-grad-norm: 1

optim-scheduler: noam
noam-warmup: 100
max-steps: 600
