"""TensorFlow sums the gradient of a bias in bfloat16, so that a long sum stops growing."""

import tensorflow as tf

x, b = tf.ones((4, 32, 32, 1), tf.bfloat16), tf.ones(1, tf.bfloat16)
with tf.GradientTape() as tape:
    tape.watch(b)
    y = tf.nn.bias_add(x, b)
expected, actual = float(tf.size(y)), float(tape.gradient(y, b)[0])
print("tensorflow", tf.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(abs(actual / expected - 1) > 0.05)
