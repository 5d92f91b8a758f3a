"""Curves and small training runs from a line of flags, and random lines of flags."""

import warnings
from contextlib import contextmanager

import pytest
import torch
from hypothesis import strategies as st

import espsched


def curve(flags, key="lr", steps=None):
    """Return what a preview gives, for a base rate of 1 unless the flags set another."""
    return espsched.load_plan(f"--lr 1 {flags}").values(key, at=steps).tolist()


def exactly(values):
    return pytest.approx(values, rel=1e-9, abs=1e-15)


@contextmanager
def refused(*words):
    with pytest.raises(espsched.ConfigError) as caught:
        yield
    assert [word for word in words if word not in str(caught.value)] == [], str(caught.value)


@contextmanager
def warnings_are(action):
    with warnings.catch_warnings():
        warnings.simplefilter(action, espsched.ScheduleWarning)
        yield


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.enc = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
        self.norm = torch.nn.LayerNorm(3)
        self.head = torch.nn.Linear(3, 1)

    def forward(self):
        return self.head(self.norm(self.enc(torch.tensor([1.0, -2.0, 0.5])))).square().sum()


def built(flags, **run):
    model = Model()
    optimizer = espsched.build_optimizer(model, flags)
    return model, optimizer, espsched.build_scheduler(optimizer, flags, **run)


def sgd(*rates, **options):
    """Return an optimizer built by hand, with a group for each rate."""
    groups = [{"params": [torch.nn.Parameter(torch.ones(1))], "lr": lr} for lr in rates]
    return torch.optim.SGD(groups, **{"lr": rates[0], **options})


def used(scheduler, updates, key="lr", group=0):
    """Return the value that each of the next updates uses."""
    values = []
    for _ in range(updates):
        values.append(scheduler.optimizer.param_groups[group][key])
        scheduler.optimizer.step()
        scheduler.step()
    return values


# A level that ends in "!" is a value where the scheduler stands alone, and a multiple in a product.
_WARMUP = st.integers(0, 4).map("warmup={}".format) | st.sampled_from(
    ["warmup=3 start=0", "warmup=2 start=0.0003!", "warmup=4 start=0.0007!"]
)
_END = st.sampled_from(["end=0", "end=0.1x", "end=0.5x", "end=0.0003!", "end=0.0017!"])
_OPTIONS = {
    "none": [],
    "freeze": [],
    "constant": [_WARMUP],
    "noam": [st.sampled_from(["warmup=1", "warmup=4", "warmup=5%"])],
    "cosine": [st.just("warmup=0"), st.integers(1, 30).map("total={}".format)],
    "linear": [_WARMUP, _END],
    "poly": [_WARMUP, _END, st.floats(0.1, 4).map("power={}".format)],
    "cosdecay": [_WARMUP, _END],
    "rex": [_WARMUP, _END],
    "wsd": [
        _WARMUP,
        _END,
        st.sampled_from(["shape=sqrt", "shape=cosine", "decay=3", "shape=exp end=0.1x"]),
    ],
    "invsqrt": [_WARMUP, st.integers(1, 9).map("timescale={}".format)],
    "eden": [_WARMUP, st.just("lr-batches=7"), st.just("lr-epochs=1.5")],
    "tristage": [_WARMUP, st.integers(0, 3).map("hold={}".format)],
    "exp": [_WARMUP, _END, st.integers(1, 9).map("every={}".format)],
    "step": [_WARMUP, st.just("every=1ep")],
    "multistep": [_WARMUP, st.sampled_from(["milestones=4,4,6", "milestones=1ep,2ep"])],
    "piecewise": [
        st.sampled_from(["0:0x,3:1x,7:0.2x", "2:1x,2:0.5x,64tok:0", "0:0.0003!,5:0.0029!"]).map(
            "points={}".format
        )
    ],
    "restarts": [
        _WARMUP,
        _END,
        st.sampled_from(["period=3", "period=4 rewarm=1", "cycles=1"]),
        st.floats(1, 3).map("mult={}".format),
    ],
    "onecycle": [st.floats(0.01, 1).map("pct-start={}".format)],
    "cyclic": [st.integers(1, 5).map("step-size-up={}".format), st.just("mode=triangular2")],
    "formula": [st.sampled_from(["expr=1/(1+epoch)", "expr=1-n/total"])],
    "plateau": [st.integers(0, 2).map("patience={}".format), st.just("factor=0.5"), _END],
}
ALIASES = sorted(_OPTIONS)
RUN_LENGTH = 40


@st.composite
def schedules(draw, key="lr", aliases=None):
    """Draw the flags of a sequence of products for one key."""
    prefix = "--" + key.replace(".", "-").replace("_", "-")
    parts, flags, count = [], [], draw(st.integers(1, 3))
    for part in range(count):
        factors = []
        factor_count = draw(st.integers(1, 2))
        for factor in range(factor_count):
            alias, label = draw(st.sampled_from(aliases or ALIASES)), f"p{part}f{factor}"
            factors.append(f"{alias}@{label}")
            drawn = " ".join(draw(option) for option in _OPTIONS[alias])
            options = drawn.replace("!", "x" if factor_count > 1 else "").split()
            options += draw(st.sampled_from([[], [], ["offset=1"], ["offset=-2"]]))
            if not any(option.startswith("warmup") for option in options):
                options += draw(st.sampled_from([[], ["interval=3"]]))
            # A peak stays above every floor. `previous` needs a part that ends above them too.
            peaks = ["peak=0.8x", *["peak=previous"] * (parts[-1:] == [f"constant@p{part - 1}f0"])]
            options += draw(st.sampled_from([[], [], *([peak] for peak in peaks)]))
            flags += [f"{prefix}-{label}-{option}" for option in options]
        if part < count - 1:
            flags.append(f"{prefix}-{label}-length={draw(st.sampled_from(['8', '25%', '3ep']))}")
        parts.append("+".join(factors))
    return " ".join([f"--schedulers {key}={','.join(parts)}", *flags])


def _group_optimizers():
    own = [
        "",
        "--enc-max-grad-norm 0.5",
        "--enc-optim muon --max-grad-norm 2",
        "--enc-optim adam --enc-beta2 0.9 --enc-fused",
    ]
    with_momentum = "--enc-optim sgd --enc-momentum 0.7 {}".format
    return st.sampled_from(own) | schedules("enc.momentum").map(with_momentum)


@st.composite
def plans(draw, aliases=None):
    """Draw a whole plan for `Model`: a run, an optimizer, and schedules on several keys."""
    flags = [
        f"--max-steps {RUN_LENGTH} --steps-per-epoch 4 --tokens-per-step 8",
        draw(st.sampled_from(["--optim adamw", "--optim sgd --momentum 0.5", "--optim rmsprop"])),
        "--lr 0.01 --weight-decay 0.1 --group enc=enc.* --enc-lr 0.3x",
        draw(schedules("lr", aliases)),
    ]
    for key in draw(st.sets(st.sampled_from(["weight_decay", "enc.lr"])).map(sorted)):
        flags.append(draw(schedules(key)))
    if draw(st.booleans()):
        rounding = draw(st.sampled_from(["", "--masks-multiple-of 1", "--masks-multiple-of 0.5"]))
        flags.append(f"--hparam masks=12 {rounding} {draw(schedules('masks', aliases))}")
    flags.append(draw(st.sampled_from(["", "", "--cool-down 30:10", "--cool-down 50%:5ep"])))
    flags.append(draw(_group_optimizers()))
    return " ".join(flags)
