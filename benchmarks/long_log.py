"""Time `sweep import` on a log of a million lines, and on one of a tenth of that. Linux only.

    python benchmarks/long_log.py

Half of the lines are oneDNN's, of 500 distinct layers and each with its own time.
"""

import sys
import tempfile

from large_run import measure

LINE = (
    "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,forward_training,src:f32:a:blocked:abcd::f0 "
    "wei:f32:a:blocked:Acdb8a::f0 bia:undef::undef::: dst:f32:a:blocked:aBcd8b::f0,attr-scratchpad:user,"
    "alg:convolution_direct,mb2_ic3oc{}_ih9oh7kh3sh1dh0ph0_iw9ow7kw3sw1dw0pw0,0.{}\nstep {} loss 0.25\n"
)

for lines in (100_000, 1_000_000):
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        log.writelines(LINE.format(1 + n % 500, n, n) for n in range(lines // 2))
        log.flush()
        print(f"{lines:,} lines", file=sys.stderr)
        measure("import", log.name)
