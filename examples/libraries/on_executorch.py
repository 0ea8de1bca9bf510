"""ExecuTorch with XNNPACK, which runs only forward. It needs `pip install executorch`.

sweep run -d examples/libraries/on_executorch.py --sample 100 --supported
"""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

FORWARD_ONLY = True


def supports(case):
    is_dense = case.input_layout in ("contiguous", "channels_last")
    return case.dtype == "float32" and case.batch > 0 and case.rank < 3 and is_dense


class Layer(torch.nn.Module):
    def __init__(self, w, b, geometry):
        super().__init__()
        self.w, self.geometry = torch.nn.Parameter(w.detach().contiguous()), geometry
        self.b = None if b is None else torch.nn.Parameter(b.detach().contiguous())

    def forward(self, x):
        return torch.convolution(x, self.w, self.b, *self.geometry)


def convolution(x, w, b, *geometry):
    exported = torch.export.export(Layer(w, b, geometry), (x,))
    lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
    program = Runtime.get().load_program(lowered.buffer)
    return program.load_method("forward").execute([x])[0].clone()
