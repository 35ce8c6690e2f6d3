"""The same networks in eager PyTorch: channels last, and one generator pass a step."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from serving import serve
from torch import Tensor
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

Weights = Iterator[Tensor]


def conv(x: Tensor, weights: Weights) -> Tensor:
    return F.conv2d(x, next(weights), next(weights), padding="same")


def norm(x: Tensor, weights: Weights) -> Tensor:
    return F.group_norm(x, 32, next(weights), next(weights), 1e-3)


def residual(x: Tensor, weights: Weights) -> Tensor:
    shortcut = conv(x, weights)
    return F.silu(norm(conv(F.silu(norm(conv(x, weights), weights)), weights) + shortcut, weights))


class Networks:
    """On the "meta" device nothing is computed, and doubling is folded as ours is, to count our arithmetic."""

    def __init__(self, folder: Path, device: str) -> None:
        def load(name: str) -> list[Tensor]:
            arrays = [
                torch.from_numpy(array).to(device) for array in np.load(folder / f"{name}.npz").values()
            ]
            return [
                one.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
                if one.ndim == 4
                else one
                for one in arrays
            ]

        self.vqvae, self.discriminator, self.vgg = load("vqvae"), load("discriminator"), load("vgg")
        self.at = next(index for index, weight in enumerate(self.vqvae) if weight.ndim == 2)
        self.optimizers = [
            torch.optim.Adam([one.requires_grad_() for one in weights], 2e-5, (0.5, 0.9), 1e-7)
            for weights in (self.discriminator, self.vqvae)
        ]
        images, codes = (torch.from_numpy(one).to(device) for one in np.load(folder / "inputs.npz").values())
        self.images, self.codes = images.permute(0, 3, 1, 2), codes.long()

    def encoder(self, x: Tensor) -> Tensor:
        x = F.silu(conv(x, weights := iter(self.vqvae)))
        for _ in range(4):
            x = F.avg_pool2d(residual(x, weights), 2)
        return conv(residual(residual(x, weights), weights), weights)

    def nearest(self, z: Tensor) -> Tensor:
        codebook = self.vqvae[self.at].detach()
        return (codebook.square().sum(0) - 2 * z.detach().permute(0, 2, 3, 1) @ codebook).argmin(-1)

    def lookup(self, codes: Tensor) -> Tensor:
        return self.vqvae[self.at].T[codes].permute(0, 3, 1, 2)

    def decoder(self, x: Tensor) -> Tensor:
        x = F.silu(conv(x, weights := iter(self.vqvae[self.at + 1 :])))
        x = residual(residual(x, weights), weights)
        for _ in range(4):
            x = residual(x, weights)
            if x.is_meta:
                x = F.conv_transpose2d(x, F.pad(next(weights), (0, 1, 0, 1)), next(weights), 2, 1)
            else:
                x = F.silu(conv(F.interpolate(x, scale_factor=2), weights))
        return conv(residual(x, weights), weights)

    def judge(self, x: Tensor) -> Tensor:
        weights = iter(self.discriminator)
        for stride in (2, 2, 2, 1):
            x = F.leaky_relu(norm(F.conv2d(x, next(weights), None, stride, stride - 1), weights), 0.2)
        return F.conv2d(x, next(weights), next(weights)).mean((1, 2, 3))

    def maps(self, x: Tensor) -> Iterator[Tensor]:
        x = (x.flip(1) + 1) * 127.5 - x.new_tensor([103.939, 116.779, 123.68])[:, None, None]
        weights = iter(self.vgg)
        for block, convolutions in enumerate((2, 2, 4, 4, 2)):
            x = F.max_pool2d(x, 2) if block else x
            for index in range(convolutions):
                x = F.relu(conv(x, weights))
                if index == 1:
                    yield x * torch.rsqrt(x.square().sum(1, keepdim=True) + 1e-10)

    @torch.no_grad()
    def encode(self) -> Tensor:
        return self.nearest(self.encoder(self.images))

    @torch.no_grad()
    def decode(self) -> Tensor:
        return self.decoder(self.lookup(self.codes)).permute(0, 2, 3, 1)

    def train_step(self) -> Tensor:
        real = self.images
        z = self.encoder(real)
        quantized = self.lookup(self.nearest(z))
        embedding = F.mse_loss(z, quantized.detach()) + F.mse_loss(quantized, z.detach())
        fake = self.decoder(z + (quantized - z).detach())
        self.update(0, (F.softplus(-self.judge(real)) + F.softplus(self.judge(fake.detach()))).mean())
        pairs = zip(self.maps(real), self.maps(fake), strict=True)
        rebuilding = F.l1_loss(fake, real) + sum((one - other).square().sum(1).mean() for one, other in pairs)
        fooling = F.softplus(-self.judge(fake)).mean()
        self.update(1, rebuilding + embedding + fooling)
        return torch.stack([rebuilding, fooling]).detach()[None]

    def update(self, which: int, loss: Tensor) -> None:
        optimizer = self.optimizers[which]
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()

    def tasks(self) -> dict:
        return {"encode": self.encode, "decode": self.decode, "train step": self.train_step}


def main(folder: Path, batch: int) -> None:
    flop = {}
    for name, task in Networks(folder, "meta").tasks().items():
        with FlopCounterMode(display=False) as counter:
            task()
        flop[name] = counter.get_total_flops() / batch
    serve({name: (task, batch) for name, task in Networks(folder, "cpu").tasks().items()}, flop)


if __name__ == "__main__":
    main(Path(sys.argv[2]), int(sys.argv[3]))
