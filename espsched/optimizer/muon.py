"""torch's Muon takes matrices only; this gives it the rest of a model."""

from typing import Any

import torch

from espsched.utils.errors import ConfigError


class MuonWithAdamW(torch.optim.Optimizer):
    """Updates each group's matrices by Muon and its other parameters by AdamW.

    Muon's update is sized to match AdamW's, so that one rate and one schedule serve both, unless a
    group has another `adjust_lr_fn`.
    """

    def __init__(self, params: Any, **defaults: Any) -> None:
        if not hasattr(torch.optim, "Muon"):
            raise ConfigError(f"--optim muon needs torch 2.9 or later, not {torch.__version__}.")
        super().__init__(params, defaults)

    def step(self, closure: Any = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for engine in self._lend_groups():
            engine.step()
        return loss

    @torch.compiler.disable
    def _lend_groups(self) -> tuple[torch.optim.Optimizer, ...]:
        if "_engines" not in vars(self):  # Also after a copy, which keeps only state and groups.
            stand_in = [torch.zeros(1, 1)]
            muon = torch.optim.Muon(stand_in, adjust_lr_fn="match_rms_adamw")
            self._engines = muon, torch.optim.AdamW(stand_in)
        muon, adamw = self._engines
        self._lend_to(muon, ("lr", "weight_decay", "momentum", "adjust_lr_fn"), matrices=True)
        self._lend_to(adamw, ("lr", "weight_decay", "betas", "eps"), matrices=False)
        return self._engines

    def _lend_to(
        self, engine: torch.optim.Optimizer, keys: tuple[str, ...], matrices: bool
    ) -> None:
        shares = [
            {**engine.defaults, "params": params}
            | {key: group[key] for key in keys if group.get(key) is not None}
            for group in self.param_groups
            if (params := [p for p in group["params"] if (p.ndim == 2) == matrices])
        ]
        engine.state = self.state
        if _parameter_ids(shares) != _parameter_ids(engine.param_groups):
            engine.param_groups = shares
        # Compiled code holds on to the groups, so only their numbers are replaced.
        for group, share in zip(engine.param_groups, shares, strict=True):
            group.update({key: share[key] for key in keys})


def _parameter_ids(groups: list[dict[str, Any]]) -> list[list[int]]:
    return [list(map(id, group["params"])) for group in groups]
