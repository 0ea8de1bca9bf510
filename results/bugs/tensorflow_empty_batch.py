"""TensorFlow's conv2d returns the shape of its input for an empty batch. In float64 it is right."""

import tensorflow as tf


def shape_in(dtype):
    x, w = tf.zeros((0, 5, 5, 1), dtype), tf.zeros((3, 3, 1, 2), dtype)
    return tuple(tf.nn.conv2d(x, w, 1, "VALID").shape)


expected, actual = shape_in(tf.float64), shape_in(tf.float32)
print("tensorflow", tf.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
