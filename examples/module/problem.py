"""A problem in the format of KernelBench: a convolution, a gelu and a scale."""

import torch


class Model(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = torch.nn.Conv2d(in_channels, out_channels, 3)

    def forward(self, x):
        return 0.5 * torch.nn.functional.gelu(self.conv(x))


def get_init_inputs():
    return [8, 16]


def get_inputs():
    return [torch.rand(2, 8, 16, 16)]
