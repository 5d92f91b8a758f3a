import copy

import pytest
import torch
from plans import Model, built, refused, used

import espsched
from espsched.optimizer.factory import OptimizerFactoryInterface, dynamic_import_optimizer
from espsched.optimizer.pytorch import OPTIMIZER_FACTORY_DICT, SGDFactory

optim = torch.optim


def weights_after(model, *optimizers, updates=3):
    for _ in range(updates):
        model.zero_grad()
        model().backward()
        for optimizer in optimizers:
            optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


@pytest.mark.parametrize(
    ("flags", "cls", "options"),
    [
        ("", optim.AdamW, {"lr": 1e-3, "weight_decay": 0}),
        ("--optim sgd", optim.SGD, {"lr": 1.0}),
        (
            "--opt sgd --momentum .9 --nesterov",
            optim.SGD,
            {"lr": 1, "momentum": 0.9, "nesterov": 1},
        ),
        ("--optim adam --beta2 0.5 --epsilon 0.1", optim.Adam, {"betas": (0.9, 0.5), "eps": 0.1}),
        ("--optim adadelta", optim.Adadelta, {"rho": 0.95, "eps": 1e-8}),
        ("--optim rmsprop --optim-alpha 0.5", optim.RMSprop, {"alpha": 0.5}),
        ("--optim adafactor --weight-decay 0.5", optim.Adafactor, {"weight_decay": 0.5}),
        ("--optim torch.optim:Adamax --beta1 0.5", optim.Adamax, {"betas": (0.5, 0.999)}),
        ("--optim torch.optim:Adagrad --optim-lr-decay 0.5", optim.Adagrad, {"lr_decay": 0.5}),
    ],
)
def test_each_trains_as_torchs_own(flags, cls, options):
    model, optimizer, _ = built(f"{flags} --no-decay none")
    twin = Model()
    assert weights_after(model, optimizer) == weights_after(twin, cls(twin.parameters(), **options))


def test_muon_takes_the_matrices_and_adamw_the_rest():
    model, optimizer, _ = built("--optim muon --lr 0.1 --weight-decay 0.2 --no-decay none")
    twin = Model()
    matrices, rest = ([p for p in twin.parameters() if p.ndim == n] for n in (2, 1))
    muon = optim.Muon(matrices, 0.1, 0.2, adjust_lr_fn="match_rms_adamw")
    adamw = optim.AdamW(rest, 0.1, weight_decay=0.2)
    assert weights_after(model, optimizer) == weights_after(twin, muon, adamw)
    resumed = espsched.build_optimizer(model, "--optim muon --no-decay none")
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert weights_after(model, resumed) == weights_after(twin, muon, adamw)


class Signs(OptimizerFactoryInterface):
    @staticmethod
    def add_arguments(parser):
        parser.add_argument("--stride", type=float, default=0.5, help="100% of a step.")
        return parser

    @staticmethod
    def from_args(target, args):
        return optim.Rprop([p for p in target if p.requires_grad], lr=args.stride)


def test_a_custom_factory_adds_its_own_flags():
    flags = f"--optim '{__file__}:Signs' --stride 2 --optim-scheduler linear --max-steps 2"
    assert used(built(flags)[2], 2) == [2, 1]


def test_factories_by_name():
    assert dynamic_import_optimizer("sgd", "pytorch") is OPTIMIZER_FACTORY_DICT["sgd"] is SGDFactory
    for name, backend, hint in [
        ("sdg", "pytorch", "Did you mean sgd"),
        ("sgd", "chainer", "pytorch"),
        ("json:JSONDecoder", "pytorch", "neither"),
    ]:
        with refused(hint):
            dynamic_import_optimizer(name, backend)
    with refused("Did you mean momentum"):
        SGDFactory.build(Model().parameters(), momentun=0.9)


@pytest.mark.parametrize("way", ["plain", "closure", "keyword", "scaler", "fused", "sparse"])
def test_clipping_really_clips(way):
    weight = torch.nn.Parameter(torch.zeros(2))
    optimizer = espsched.build_optimizer([weight], "--optim sgd --max-grad-norm 1")

    def backward(scale=lambda loss: loss):
        scale(weight @ torch.tensor([30.0, 40.0])).backward()

    if way == "closure":
        optimizer.step(backward)
    elif way == "keyword":
        optimizer.step(closure=backward)
    elif way in ("scaler", "fused"):
        optimizer.param_groups[0]["fused"] = optimizer._step_supports_amp_scaling = way == "fused"
        scaler = torch.amp.GradScaler("cpu")
        backward(scaler.scale)
        scaler.step(optimizer)
    else:
        backward()
        weight.grad = weight.grad.to_sparse() if way == "sparse" else weight.grad
        optimizer.step()
    assert weight.tolist() == pytest.approx([-0.6, -0.8])
