"""The `backward=` option: gradients from a rewrite, whose convolutions run on the device."""
