"""The Paddle backend, in a process without torch. test_isolated_hosts.py runs this file."""

import argparse
import sys
from unittest.mock import MagicMock

import numpy as np
import paddle
import pytest
from adapters.toys import FLAGS, PLATEAU, curve

import espsched
from espsched import ConfigError
from espsched.optimizer.factory import dynamic_import_optimizer
from espsched.scheduler.paddle import PaddleScheduler


@pytest.fixture(autouse=True)
def without_torch():
    yield
    assert "torch" not in sys.modules


class Model(paddle.nn.Layer):
    """Every parameter starts at 1, and has the gradient 1."""

    def __init__(self, dtype="float64"):
        super().__init__()
        paddle.set_default_dtype(dtype)
        one = paddle.nn.initializer.Constant(1.0)
        # Paddle numbers parameters through the process, and saves their state by those names.
        paddle.utils.unique_name.switch()
        self.body = paddle.nn.Linear(1, 1, one, one)
        self.head = paddle.nn.Linear(1, 1, one, one)

    def forward(self):
        return sum(parameter.sum() for parameter in self.parameters())

    def values(self):
        """The weight and the bias of the body, then of the head."""
        return np.array([parameter.item() for parameter in self.parameters()])


def update(model, optimizer):
    model().backward()
    optimizer.step()
    optimizer.clear_grad()


def build(flags, dtype="float64", **sizes):
    model = Model(dtype)
    optimizer = espsched.build_optimizer(model, flags)
    return model, optimizer, espsched.build_scheduler(optimizer, flags, **sizes)


def train(model, optimizer, scheduler, epochs):
    """Return the rate of each update, read off the move that it made. 7 batches make 3 updates."""
    rates = []
    for _ in range(epochs):
        for batches in (3, 3, 1):
            before = model.values()
            for _ in range(batches):
                (model() / batches).backward()
            optimizer.step()
            optimizer.clear_grad()
            scheduler.step()
            rates.append((before - model.values())[0])
    return rates


def loosely(expected):
    return pytest.approx(expected.expected, rel=1e-6)


@pytest.mark.parametrize("optim", ["sgd", "adam", "adamw"])
def test_each_update_follows_the_plan_across_a_resume(optim, tmp_path):
    flags = f"{FLAGS} --optim {optim} --lr 0.01 --epochs 4"
    model, optimizer, scheduler = build(flags, steps_per_epoch=3)
    rates = train(model, optimizer, scheduler, 1)
    paddle.save(optimizer.state_dict(), str(tmp_path / "last.pdopt"))
    model, optimizer, scheduler = build(flags, steps_per_epoch=3)
    optimizer.set_state_dict(paddle.load(str(tmp_path / "last.pdopt")))
    rates += train(model, optimizer, scheduler, 3)
    assert rates == loosely(curve(0.01, 3, 12))

    optimizer = build(flags + " --lr 0.02", steps_per_epoch=3)[1]
    with pytest.raises(ConfigError, match="the plan has changed"):
        optimizer.set_state_dict(paddle.load(str(tmp_path / "last.pdopt")))


@pytest.mark.parametrize(
    "flags, moves",
    [
        ("--optim sgd", [0.1] * 4),
        ("--optim sgd --weight_decay 0.5", [0.15, 0.1] * 2),
        ("--optim sgd --weight-decay 0.5 --no-decay none", [0.15] * 4),
        ("--optim sgd --weight-decay 0.5 --no-decay head.*", [0.15, 0.15, 0.1, 0.1]),
        ("--optim sgd --weight-decay 0.5 --momentum 0.5", [0.15, 0.1] * 2),
        ("--optim sgd --momentum 0.5 --nesterov", [0.15] * 4),
        # The norm of all four gradients is 2. Each group by itself would be cut less.
        ("--optim sgd --max_grad_norm 1 --group h=head.*", [0.05] * 4),
        ("--optim sgd --max-grad-norm 1 --weight-decay 0.5", [0.1, 0.05] * 2),
        ("--optim sgd --group b=body.* --b-lr 0.1x --b-weight-decay 1", [0.02, 0.01, 0.1, 0.1]),
        ("--optim sgd --group h=head.* --lr 0 --h-lr 0.2", [0, 0, 0.2, 0.2]),
        # Adam's first move is lr * g / (|g| + eps).
        ("--optim adam --epsilon 1", [0.05] * 4),
        ("--optim adam --eps 1 --weight-decay 2", [0.075, 0.05] * 2),
        ("--optim adamw --weight-decay 0.5", [0.15, 0.1] * 2),
        ("--weight-decay 0.5 --group h=head.* --h-weight-decay 0", [0.15, 0.1, 0.1, 0.1]),
        ("--group b=body.* --b-lr 0.1x", [0.01, 0.01, 0.1, 0.1]),
    ],
)
def test_the_first_update(flags, moves):
    model, optimizer, _ = build("--lr 0.1 " + flags)
    update(model, optimizer)
    assert 1 - model.values() == pytest.approx(moves, rel=1e-6)


def test_the_betas_reach_adam():
    model, optimizer, _ = build("--optim adam --lr 0.1 --beta1 0.5 --beta2 0.75")
    update(model, optimizer)
    (0 * model()).backward()
    optimizer.step()
    second = 0.1 * (0.25 / (1 - 0.5**2)) / (0.1875 / (1 - 0.75**2)) ** 0.5
    assert 1 - model.values() == pytest.approx([0.1 + second] * 4, rel=1e-6)


def test_an_earlier_optimizer_leaves_nothing_in_the_model():
    model = Model()
    espsched.build_optimizer(model, "--optim sgd --weight-decay 9 --group b=body.* --b-lr 0.1x")
    model.head.bias.stop_gradient = True
    update(model, espsched.build_optimizer(model.named_parameters(), "--optim sgd --lr 0.1"))
    assert 1 - model.values() == pytest.approx([0.1, 0.1, 0.1, 0])


@pytest.mark.parametrize("name, moves", [("sgd", 0.1), ("adam", 0.05), ("adamw", 0.05 + 0.1 / 3)])
def test_the_factories(name, moves):
    factory = dynamic_import_optimizer(name, "paddle")
    flags = "--lr 0.1 --max_grad_norm 1 --weight_decay 0.5" + " --epsilon 1" * (name != "sgd")
    args = factory.add_arguments(argparse.ArgumentParser()).parse_args(flags.split())
    options = {key: value for key, value in vars(args).items() if value}
    for make in (
        lambda model: factory.from_args(model, args),
        lambda model: factory.build(model.parameters(), **options),
    ):
        model = Model()
        update(model, make(model))
        spared = 0.05 if name == "sgd" else 0.1 / 3
        assert 1 - model.values() == pytest.approx([moves, spared] * 2, rel=1e-6)


def test_an_optimizer_and_a_scheduler_built_by_hand():
    model = Model()
    optimizer = paddle.optimizer.SGD(0.01, model.parameters())
    scheduler = espsched.build_scheduler(optimizer, FLAGS, max_steps=12, steps_per_epoch=3)
    assert train(model, optimizer, scheduler, 4) == loosely(curve(0.01, 3, 12))
    noam = espsched.dynamic_import_scheduler("noam").build("lr", warmup=4)
    assert PaddleScheduler([noam], optimizer).base_lr == 0.01
    assert optimizer.get_lr() == 0.0025


def test_plateau():
    _, optimizer, scheduler = build(PLATEAU + " --lr 0.01")
    for loss in (1.0, paddle.to_tensor(1.0)):
        scheduler.observe(loss)
    assert optimizer.get_lr() == 0.005


def test_an_update_skipped_on_overflow_does_not_count(monkeypatch):
    flags = "--optim sgd --lr 0.4 --optim-scheduler linear --max-steps 4"
    model, optimizer, scheduler = build(flags, "float32")
    with monkeypatch.context() as patch:  # It works on a CPU, but would switch itself off there.
        patch.setattr(paddle.amp.grad_scaler, "_dygraph_tracer", MagicMock)
        scaler = paddle.amp.GradScaler(init_loss_scaling=4, decr_every_n_nan_or_inf=2)
    monkeypatch.setattr(paddle.amp.grad_scaler.amp_global_state(), "amp_dtype", "float16")
    made = []
    for factor in (1, np.inf, 1):
        scaler.scale(model() * factor).backward()
        made.append(scheduler.scaled_step(scaler))
        optimizer.clear_grad()
    assert made == [True, False, True]
    assert 1 - model.values() == pytest.approx([0.4 + 0.3] * 4)


def test_paddles_own_fit_steps_the_scheduler():
    class Net(Model):
        def forward(self, x):
            return super().forward()

    net = Net()
    flags = f"{FLAGS} --optim sgd --lr 0.01 --epochs 4 --steps-per-epoch 3"
    optimizer = espsched.build_optimizer(net, flags)
    espsched.build_scheduler(optimizer, flags)
    model = paddle.Model(net)
    model.prepare(optimizer, lambda output, label: output)
    data = paddle.io.TensorDataset([paddle.ones([5, 1]), paddle.ones([5, 1])])
    model.fit(data, batch_size=2, epochs=4, verbose=0)
    assert 1 - net.values() == pytest.approx([sum(curve(0.01, 3, 12).expected)] * 4)


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--weight-decay 0.1 --schedulers weight_decay=noam", "cannot schedule weight_decay: a Pa"),
        ("--schedulers beta1=noam", "cannot schedule beta1: a Paddle"),
        ("--group h=head.* --schedulers h.lr=noam", "cannot schedule h.lr: a Paddle"),
        ("--weight-decay 0.1 --group h=head.* --h-weight-decay 2x", "has one weight decay"),
        ("--optim adadelta", "adadelta.*adam, adamw, sgd"),
        ("--optim sgd --nesterov", "without --momentum"),
        ("--optim-scheduler constant --constant-warmup 10%", "needs the run's length"),
    ],
)
def test_what_paddle_cannot_do_is_refused(flags, message):
    with pytest.raises(ConfigError, match=message):
        build(flags)


def test_a_setting_that_would_be_lost_is_refused():
    theirs = paddle.optimizer.lr.StepDecay(0.1, 10)
    with pytest.raises(ConfigError, match="already follows Paddle's StepDecay"):
        espsched.build_scheduler(paddle.optimizer.SGD(theirs, Model().parameters()), "")
    optimizer = paddle.optimizer.Adam(0.1, parameters=Model().parameters(), weight_decay=0.2)
    espsched.build_scheduler(optimizer, "--lr 0.1 --weight-decay 0.2 --beta2 0.999")
    with pytest.raises(ConfigError, match="--weight-decay 0.3 was given"):
        espsched.build_scheduler(optimizer, "--weight-decay 0.3")


@pytest.mark.parametrize(
    "flag", ["--head-optim sgd", "--head-beta1 0.5", "--head-max-grad-norm 1", "--fused"]
)
def test_what_only_torch_can_do_is_refused(flag):
    with pytest.raises(ConfigError, match=f"{flag.split()[0]} needs torch"):
        build(f"--group head=head.* {flag}")


def test_an_optimizer_for_one_group_and_a_scheduler_for_one_optimizer():
    model, flags = Model(), "--optim sgd --lr 0.25 --group head=head.* --head-lr 2x"
    head, rest = (espsched.build_optimizer(model, flags, only=name) for name in ("head", "default"))
    with pytest.raises(ConfigError, match="drives one optimizer"):
        espsched.build_scheduler([head, rest], flags)
    espsched.build_scheduler(head, f"{flags} --optim-scheduler constant --constant-warmup 1")
    update(model, head)
    assert model.values().tolist() == [1, 1, 0.75, 0.75]


def test_a_named_value_follows_measured_tokens():
    flags = "--max-steps 40tok --tokens-per-step 10 --hparam drop=0.4 --schedulers drop=linear"
    model, dropout = paddle.nn.Linear(1, 1), paddle.nn.Dropout()
    scheduler = espsched.build_scheduler(espsched.build_optimizer(model, flags), flags)
    scheduler.bind("drop", dropout, "p")
    model(paddle.ones([1])).sum().backward()
    assert scheduler.scaled_step(paddle.amp.GradScaler(enable=False), tokens=30)
    assert dropout.p == scheduler.value("drop") == pytest.approx(0.1)
