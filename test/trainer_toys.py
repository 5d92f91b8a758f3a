"""A regression problem small enough to train in milliseconds, and ways to watch it."""

import json
import os
import socket
import subprocess
import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

import espsched
from espsched.trainer import BaseHook, LRSchedulerHook, Trainer

NOAM = "--optim adamw --lr 0.1 --optim-scheduler noam --noam-warmup 4"


def noam(n, base=0.1, warmup=4):
    return base * min((n + 1) / warmup, (warmup / (n + 1)) ** 0.5)


def examples(count=10):
    inputs = torch.randn(count, 3, generator=torch.Generator().manual_seed(1))
    return TensorDataset(inputs, inputs.sum(1, keepdim=True))


def small_model(dropout=0.0, seed=0):
    torch.manual_seed(seed)
    nn = torch.nn
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1))


class InEspnetsStyle(torch.nn.Module):
    """Its loss is the mean over the tokens that are not padding."""

    def __init__(self, as_dict=False):
        super().__init__()
        self.net, self.as_dict = small_model(), as_dict

    def forward(self, x, real):
        error = self.net(x)[real].square().mean()
        stats = {"loss": error.detach(), "size": x[real].abs().mean(), "wer": None}
        result = {"loss": error[None], "stats": stats, "weight": real.sum()[None]}
        return result if self.as_dict else tuple(result.values())


def padded_batch(rows):
    """Some of four sentences, of 1, 1, 3 and 2 tokens."""
    real = torch.arange(3) < torch.tensor([[1], [1], [3], [2]])
    return {"x": examples(12).tensors[0].view(4, 3, 3)[rows], "real": real[rows]}


class Recorder(BaseHook):
    """Notes each update's loss, and the rate that the optimizer holds as the update begins."""

    def __init__(self):
        super().__init__()
        self.rates, self.losses = [], []

    def before_train_iter(self, trainer):
        self.rate = trainer.optimizer.param_groups[0]["lr"]

    def after_train_iter(self, trainer, output, label, loss):
        self.rates.append(self.rate)
        self.losses.append(loss.item())


def toy_trainer(*hooks, flags=NOAM, data=None, model=None, by_epoch=False, **options):
    """A trainer, and the recorder that watches it. An epoch has five batches."""
    model = model or small_model()
    optimizer = espsched.build_optimizer(model, flags)
    scheduler = espsched.build_scheduler(optimizer, flags)
    recorder = Recorder()
    data = DataLoader(examples(), batch_size=2) if data is None else data
    hooks = [LRSchedulerHook(scheduler, by_epoch), recorder, *hooks]
    criterion = torch.nn.MSELoss()
    return Trainer(
        model, optimizer, data, criterion, hooks=hooks, device="cpu", **options
    ), recorder


def records(path, holding="loss"):
    lines = map(json.loads, path.read_text().splitlines())
    return [record for record in lines if holding in record]


def snapshot(directory):
    """Every file's bytes and time of writing."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def torchrun(*arguments, cwd=None):
    """Run two processes on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = "--nnodes=1 --nproc-per-node=2 --master-addr=127.0.0.1 --local-addr=127.0.0.1"
    command = [sys.executable, "-m", "torch.distributed.run", *launcher.split()]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    )
    done = subprocess.run(
        [*command, f"--master-port={port}", *map(str, arguments)],
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    return done
