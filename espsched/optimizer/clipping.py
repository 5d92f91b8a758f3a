"""Gradient clipping inside a torch optimizer's `step`, so that no loop can leave it out."""

from typing import Any

import torch

_MARK = "_espsched_clips"


def clip_before_each_step(optimizer: torch.optim.Optimizer, max_norm: float | None) -> None:
    if not max_norm or hasattr(optimizer, _MARK):
        return

    def hook(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return _clip(optimizer, max_norm)

        # With a closure, the gradients do not exist yet.
        def closure_then_clip() -> Any:
            loss = closure()
            _clip(optimizer, max_norm)
            return loss

        if len(args) > 1:
            return (args[0], closure_then_clip, *args[2:]), kwargs
        return args, {**kwargs, "closure": closure_then_clip}

    optimizer.register_step_pre_hook(hook)
    setattr(optimizer, _MARK, True)


@torch.no_grad()
def _clip(optimizer: torch.optim.Optimizer, max_norm: float) -> None:
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    grads = [_dense_values(p) for p in parameters if p.grad is not None]
    if not grads:
        return
    norm = torch.nn.utils.get_total_norm(grads)
    # Under GradScaler, a fused optimizer is handed gradients that are still scaled.
    if (loss_scale := getattr(optimizer, "grad_scale", None)) is not None:
        norm = norm / loss_scale.to(norm.device)
    factor = torch.clamp(max_norm / (norm + 1e-6), max=1.0)
    for grad in grads:
        grad.mul_(factor.to(grad.device))


def _dense_values(parameter: Any) -> torch.Tensor:
    if not parameter.grad.is_sparse:
        return parameter.grad
    parameter.grad = parameter.grad.coalesce()
    return parameter.grad.values()
