"""A torch optimizer that has other optimizers make its updates."""

from typing import Any

import torch

Share = tuple[torch.optim.Optimizer, list[dict[str, Any]]]
"""An inner optimizer, and the parameter groups that it updates."""


class DelegatingOptimizer(torch.optim.Optimizer):
    """Holds all groups and one `state`, and lends each inner optimizer its share for a step.

    So whatever saves, loads, moves or shards the groups and the state works unchanged.
    """

    def step(self, closure: Any = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for optimizer in self._lend_groups():
            optimizer.step()
        return loss

    def _shares(self) -> list[Share]:
        raise NotImplementedError

    @torch.compiler.disable
    def _lend_groups(self) -> list[torch.optim.Optimizer]:
        """Return the optimizers that have a share. A host may have replaced groups or state."""
        shares = self._shares()
        for optimizer, groups in shares:
            optimizer.param_groups[:], optimizer.state = groups, self.state
        return [optimizer for optimizer, groups in shares if groups]
