"""One training step of a small transformer on a CUDA device."""

from collections.abc import Callable


def warm_training_step() -> Callable[[], None]:
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    inputs = torch.randn(16, 256, 1024, device="cuda")

    def step() -> None:
        optimiser.zero_grad()
        model(inputs).square().mean().backward()
        optimiser.step()

    for _ in range(5):
        step()
    torch.cuda.synchronize()
    return step
