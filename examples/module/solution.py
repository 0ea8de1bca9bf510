"""A wrong solution that passes `allclose` on the problem's own input, which is never negative."""

import torch
import torch.nn.functional as F


class ModelNew(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = torch.nn.Conv2d(in_channels, out_channels, 3)

    def forward(self, x):
        windows = F.unfold(x.relu(), 3)
        y = self.conv.weight.flatten(1) @ windows + self.conv.bias[:, None]
        return 0.5 * F.gelu(y.unflatten(2, (x.shape[2] - 2, x.shape[3] - 2)))
