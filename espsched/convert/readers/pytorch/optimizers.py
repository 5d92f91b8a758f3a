"""torch's optimizers, as ESPnet2, DeepSpeed and Lightning name them."""

from typing import Any

from espsched.convert.recipe import Recipe
from espsched.convert.section import REQUIRED, Section, list_of
from espsched.convert.unknown_keys import looks_like_schedule
from espsched.utils.errors import ConfigError
from espsched.utils.numbers import boolean, non_negative

DEFAULT_RATES = {
    **dict.fromkeys(("adam", "adamw", "muon", "radam", "sgd", "sparseadam"), 1e-3),
    **dict.fromkeys(("adafactor", "adagrad", "asgd", "rmsprop", "rprop"), 1e-2),
    **dict.fromkeys(("adamax", "nadam"), 2e-3),
    **dict.fromkeys(("adadelta", "lbfgs"), 1.0),
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "sgd": {"momentum": 0.0, "nesterov": False, "weight_decay": 0.0},
    "adam": {"eps": 1e-8, "amsgrad": False, "weight_decay": 0.0},
    "adamw": {"eps": 1e-8, "amsgrad": False, "weight_decay": 0.01},
    "adadelta": {"rho": 0.9, "eps": 1e-6, "weight_decay": 0.0},
    "rmsprop": {"alpha": 0.99, "eps": 1e-8, "momentum": 0.0, "weight_decay": 0.0},
    "adafactor": {"weight_decay": 0.0},
}
_SPEED_OPTIONS = ("foreach", "fused", "capturable", "differentiable")


def betas(value: object) -> dict[str, float]:
    pair = list_of(non_negative)(value)
    if len(pair) != 2:
        raise ConfigError("give two numbers, such as [0.9, 0.98].")
    return {"beta1": pair[0], "beta2": pair[1]}


def read_torch_optimizer(
    name: str, options: Section, recipe: Recipe, spares_biases: bool = False, **defaults: float
) -> None:
    """Read a class of `torch.optim`. `defaults` are those in which the host differs from torch."""
    kind = name.lower()
    default_rate = defaults.pop("lr", DEFAULT_RATES.get(kind, REQUIRED))
    recipe.rate = lambda: options.rate("lr", default_rate)
    options.skip("lr", *_SPEED_OPTIONS)
    if kind not in _DEFAULTS:
        recipe.note_unknown_optimizer(name)
        return
    values: dict[str, Any] = {}
    if kind in ("adam", "adamw"):
        values |= options.get_if_known("betas", betas) or {}
    for key, default in (_DEFAULTS[kind] | defaults).items():
        reader: Any = boolean if isinstance(default, bool) else non_negative
        ours = "optim_alpha" if key == "alpha" else key
        values[ours] = options.get_if_known(key, reader, default)
    if kind == "adam" and options.get_quietly("decoupled_weight_decay", boolean, False):
        kind = "adamw"
    recipe.use_optimizer(kind, spares_biases, **values)
    others = [key for key in options.unread() if not looks_like_schedule(key)]
    options.leave_out(*others, reason=f"our {kind} has no such option")
