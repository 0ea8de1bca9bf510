"""TensorFlow's conv2d and its gradients. It needs `pip install tensorflow`. With XLA=1 it compiles them.

XLA=1 sweep run -d examples/libraries/on_tensorflow.py --supported --sample 500
"""

import os

import tensorflow as tf

ARRAYS = "numpy"
LAYOUT, WEIGHT_LAYOUT = "NHWC", "HWIO"
UNSUPPORTED = tf.errors.UnimplementedError
_compiled = tf.function(jit_compile=True) if os.environ.get("XLA") else lambda function: function


def supports(case):
    return case.op == "conv2d" and case.groups == 1


def conv2d(x, w, b, stride, padding, dilation, groups):
    pads = [[0, 0], *([n, n] for n in padding), [0, 0]]
    y = _compiled(lambda x, w: tf.nn.conv2d(x, w, list(stride), pads, dilations=list(dilation)))(x, w)
    return y if b is None else tf.nn.bias_add(y, b)


def convolution_backward(gy, x, w, bias_sizes, stride, padding, dilation, *rest):
    if max(dilation) > 1 and not os.environ.get("XLA"):
        raise NotImplementedError("its CPU kernels have no gradients for a dilated convolution")
    leaves = [tf.constant(x), tf.constant(w), tf.zeros(gy.shape[-1], gy.dtype)]
    with tf.GradientTape() as tape:
        tape.watch(leaves)
        y = conv2d(*leaves, stride, padding, dilation, 1)
    return tape.gradient(y, leaves, tf.constant(gy))
