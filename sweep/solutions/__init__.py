"""A module against its reference, as KernelBench poses it: any ops may follow the convolution."""
