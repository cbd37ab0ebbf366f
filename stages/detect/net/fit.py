"""The training loop, built to get the most from a few minutes of CPU."""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from stripscan.stages.detect.example import Example
from stripscan.stages.detect.net.crops import Crops
from stripscan.stages.detect.net.inputs import CHANNELS
from stripscan.stages.detect.net.network import Network
from stripscan.stages.messages import TILE

# Small windows give more variety for the same work. The last steps see whole tiles, as the detector will.
_WINDOW, _WINDOW_BATCH, _TILE_BATCH, _WINDOW_SHARE = 128, 16, 8, 0.75
_MUON_RATE, _ADAM_RATE, _DECAY, _MOMENTUM = 0.02, 0.004, 0.03, 0.9


def fit_network(
    examples: Sequence[Example], classes: int, steps: int, seed: int, watch: Callable[[range], Iterable[int]] = iter
) -> bytes:
    """Train a network and return it as ONNX. ``watch`` may wrap the steps in a progress bar."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # tensors this small gain little from more, and the result then depends only on the seed
    torch.set_flush_denormal(True)
    network = Network(classes).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    filters = [weight for weight in network.parameters() if weight.ndim == 4 and weight.shape[-1] > 1]
    others = [weight for weight in network.parameters() if weight.ndim != 4 or weight.shape[-1] == 1]
    velocities = [torch.zeros_like(weight) for weight in filters]
    adam = torch.optim.AdamW(others, _ADAM_RATE, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    crops = Crops(examples, seed)
    for step in watch(range(steps)):
        done = step / steps
        inputs, labels = crops.batch(*((_WINDOW_BATCH, _WINDOW) if done < _WINDOW_SHARE else (_TILE_BATCH, TILE)))
        network.zero_grad()
        defect_logits, class_logits = network(torch.from_numpy(inputs).contiguous(memory_format=torch.channels_last))
        torch.autograd.backward(_loss(defect_logits, class_logits, torch.from_numpy(labels)))
        fooled = (defect_logits.detach().amax((1, 2, 3)).numpy() > -1) & ~labels.any((1, 2))
        crops.fooled_by(fooled.nonzero()[0].tolist())
        pace = min((step + 1) / 30, 1 - done)
        adam.param_groups[0]["lr"] = _ADAM_RATE * pace
        adam.step()
        _muon_step(filters, velocities, _MUON_RATE * pace)
    torch.set_flush_denormal(False)
    return _export(network)


def _loss(defect_logits: Tensor, class_logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, plus each tile's soft Dice so that a small defect counts as much as a large one."""
    truth = functional.avg_pool2d((labels > 0).float()[:, None], 2)
    defect_logits = defect_logits.contiguous()
    chance = defect_logits.sigmoid()
    overlap, total = (chance * truth).sum((1, 2, 3)), (chance + truth).sum((1, 2, 3))
    loss = 2 * functional.binary_cross_entropy_with_logits(defect_logits, truth)
    loss = loss + (1 - (2 * overlap + 8) / (total + 8)).mean()
    if class_logits.shape[1] > 1:
        cells = functional.max_pool2d(labels.float(), 8).long() - 1
        errors = functional.cross_entropy(class_logits, cells, ignore_index=-1, reduction="none", label_smoothing=0.02)
        loss = loss + 0.2 * (errors.sum((1, 2)) / ((cells >= 0).sum((1, 2)) + 1)).mean()
    return loss


@torch.no_grad()
def _muon_step(filters: list[Tensor], velocities: list[Tensor], rate: float) -> None:
    """Nesterov momentum with each update made near-orthogonal (Muon; Jordan et al., 2024).

    PyTorch's own takes only matrices and works in bfloat16, which most CPUs emulate slowly.
    """
    for weight, velocity in zip(filters, velocities, strict=True):
        assert weight.grad is not None
        velocity.mul_(_MOMENTUM).add_(weight.grad)
        update = weight.grad.add(velocity, alpha=_MOMENTUM).flatten(1)
        update = update / (update.norm() + 1e-12)
        for _ in range(5):  # Newton-Schulz
            gram = update @ update.T
            update = torch.addmm(update, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445)
        weight.mul_(1 - rate * _DECAY).sub_(update.view(weight.shape), alpha=rate)


def _export(network: Network) -> bytes:
    """The network for one tile, with batch normalisation folded into the filters."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the newer exporter needs a further package
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, CHANNELS, TILE, TILE),),
            file,  # type: ignore[arg-type]
            input_names=["tile"],
            output_names=["defect", "classes"],
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
