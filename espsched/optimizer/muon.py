"""torch's Muon takes matrices only; this gives it the rest of a model."""

from typing import Any

import torch

from espsched.utils.errors import ConfigError


class MuonWithAdamW(torch.optim.Optimizer):
    """Updates each group's matrices by Muon and its other parameters by AdamW.

    Muon's update is sized to match AdamW's, so that one rate and one schedule serve both.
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
        if "_engines" not in vars(self):  # Also after a copy, which keeps only state and groups.
            stand_in = [torch.zeros(1, 1)]
            muon = torch.optim.Muon(stand_in, adjust_lr_fn="match_rms_adamw")
            self._engines = muon, torch.optim.AdamW(stand_in)
        muon, adamw = self._engines
        self._step_with(muon, ("lr", "weight_decay", "momentum"), matrices=True)
        self._step_with(adamw, ("lr", "weight_decay", "betas", "eps"), matrices=False)
        return loss

    def _step_with(
        self, engine: torch.optim.Optimizer, keys: tuple[str, ...], matrices: bool
    ) -> None:
        engine.state = self.state
        engine.param_groups = [
            {**engine.defaults, **{key: group[key] for key in keys}, "params": params}
            for group in self.param_groups
            if (params := [p for p in group["params"] if (p.ndim == 2) == matrices])
        ]
        engine.step()
