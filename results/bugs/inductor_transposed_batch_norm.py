"""With freezing, Inductor folds a batch norm along the input channels of a transposed convolution.

It needs only a CPU. The values are wrong where the channel counts are equal; otherwise it raises.
"""

import torch
from torch._inductor import config

config.freezing = True
model = torch.nn.Sequential(torch.nn.ConvTranspose2d(2, 2, 1, bias=False), torch.nn.BatchNorm2d(2)).eval()
with torch.no_grad():
    model[0].weight.fill_(1)
    model[1].weight.copy_(torch.tensor([1, 10]))
    actual = torch.compile(model)(torch.ones(1, 2, 2, 2))[0, :, 0, 0].round().tolist()
# Both channels sum two ones, and the batch norm scales them by 1 and 10.
expected = [2, 20]
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
