"""For cases that run on two processes: a model, its weights when trained by hand, and a runner."""

import gc
import json
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from trainer_toys import torchrun

import espsched

UPDATES = 4
RUN = f"--lr 0.1 --max-steps {UPDATES} --optim-scheduler linear"
SGD = f"{RUN} --optim sgd --momentum 0.5 --weight-decay 0.3 --group a=0.* --a-lr 2x"
MIXED = f"{SGD} --a-optim adamw --eps 0.01"
MUON = f"{RUN} --weight-decay 0.3 --group a=0.* --a-optim muon"
ROWS = torch.randn(8, 6, generator=torch.Generator().manual_seed(1))
CASES = {}


def case(*variants):
    def register(function):
        for variant in variants or [()]:
            values = variant if isinstance(variant, tuple) else (variant,)
            CASES[" ".join([function.__name__, *map(str, values)])] = partial(function, *values)

    return register


def plain_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 2))


def loss_on(batch, model):
    return (model(batch[:, :4]) - 5 * batch[:, 4:]).square().mean()


def loss_of(model, is_sharded=True):
    """Each process has half of the batch."""
    return loss_on(ROWS.chunk(2)[dist.get_rank()] if is_sharded else ROWS, model)


def by_hand(first="SGD", limits=None, spares=True, second="SGD"):
    """Return the weights of an unsharded run that has no part of espsched in it."""
    model = plain_model()
    parts = {"a": list(model[0].parameters()), "rest": list(model[2:].parameters())}

    def groups(name):
        return [
            {"params": [p], "weight_decay": 0.3 * (p.ndim > 1 or not spares)} for p in parts[name]
        ]

    options = {"SGD": {"momentum": 0.5}, "AdamW": {"eps": 0.01}}
    optimizers = [
        getattr(torch.optim, first)(groups("a"), 0.2, **options[first]),
        getattr(torch.optim, second)(groups("rest"), 0.1, **options[second]),
    ]
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda n: 1 - n / UPDATES) for o in optimizers
    ]
    for _ in range(UPDATES):
        model.zero_grad()
        loss_of(model, is_sharded=False).backward()
        for name, limit in (limits or {}).items():
            assert nn.utils.clip_grad_norm_(parts.get(name, model.parameters()), limit) > limit
        for each in (*optimizers, *schedulers):
            each.step()
    return weights(model)


def weights(model):
    if isinstance(model, FullyShardedDataParallel):
        with FullyShardedDataParallel.summon_full_params(model):
            return weights(model.module)
    parameters = list(model.parameters())
    with sys.modules["deepspeed"].zero.GatheredParameters(parameters):
        whole = (p.full_tensor() if hasattr(p, "full_tensor") else p for p in parameters)
        return torch.cat([p.detach().flatten() for p in whole])


def assert_same(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


def zero_config(stage, **more):
    small = dict.fromkeys(["reduce_bucket_size", "allgather_bucket_size"], 1000)
    return {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0, **small},
        **more,
    }


def import_deepspeed():
    sys.path.insert(0, str(Path(sys.prefix) / "hosts" / "deepspeed"))  # utils/install_hosts.sh
    import deepspeed

    # It would compile C++, for what gloo does too. As an attribute, this name is torch itself.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    return deepspeed


def run_cases(folder):
    """In each process, once the process group has started."""
    warnings.simplefilter("error", espsched.ScheduleWarning)
    import_deepspeed().init_distributed("gloo")
    gc.freeze()  # DeepSpeed collects garbage many times for each engine.
    failures = {}
    for name, function in CASES.items():
        try:
            function()
            failures[name] = ""
        except BaseException:  # pytest.raises fails with no Exception.
            failures[name] = traceback.format_exc()
    (folder / f"rank{dist.get_rank()}.json").write_text(json.dumps(failures))
    dist.destroy_process_group()


def assert_cases_pass(program, folder):
    torchrun(program, folder)
    for rank in (0, 1):
        outcomes = json.loads((folder / f"rank{rank}.json").read_text())
        assert outcomes
        if failures := [f"{name}\n{error}" for name, error in outcomes.items() if error]:
            pytest.fail("\n".join(failures), pytrace=False)
