/* A direct conv2d in float32, on contiguous tensors, without groups or a dilation. */

void conv2d(const float *x, const float *w, float *y, int batch, int inputs, int outputs, int height, int width,
            int rows, int columns, int out_height, int out_width, int stride_h, int stride_w, int pad_h, int pad_w) {
    for (int n = 0; n < batch; n++)
        for (int o = 0; o < outputs; o++)
            for (int i = 0; i < out_height; i++)
                for (int j = 0; j < out_width; j++) {
                    float sum = 0;
                    for (int c = 0; c < inputs; c++)
                        for (int r = 0; r < rows; r++)
                            for (int s = 0; s < columns; s++) {
                                int h = i * stride_h + r - pad_h, v = j * stride_w + s - pad_w;
                                if (h < 0 || h >= height) continue;
#ifdef READ_FIRST /* a bug that leaves every value right */
                                volatile float value = x[((n * inputs + c) * height + h) * width + v];
#endif
                                if (v < 0 || v >= width) continue;
                                sum += x[((n * inputs + c) * height + h) * width + v] *
                                       w[((o * inputs + c) * rows + r) * columns + s];
                            }
                    *y++ = sum;
                }
}
