"""Each source is made by the library that writes it, where that runs without a GPU."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.mkldnn import to_mkldnn

import sweep
from sweep.cases.importers.benchdnn import command_of
from sweep.cases.importers.recognise import import_file
from sweep.cases.loading import import_source
from sweep.model.line import parse_line
from tests.stored_runs import invoke
from tests.support import imported, needs, run_on_integers, statuses

pytestmark = pytest.mark.filterwarnings("ignore")

TWO = "conv2d batch=2 in_channels=2 out_channels=4 size=8 kernel=3"
BLOCK = "conv2d in_channels=8 out_channels=8 size=4 kernel=3 padding=1 bias=true"


def layers_of(name, **options):
    cases, notes = import_source(name, options)
    return {case.line: names for case, names in cases.items()}, "\n".join(notes)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, 2)
        self.blocks = nn.Sequential(nn.Sequential(nn.Conv2d(8, 8, 3, padding=1)))
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        x = self.stem(nn.functional.pad(x, [0, 1, 0, 1])).clamp(0, 6)
        return nn.functional.hardswish(self.head((self.blocks(x) + x).relu()))


@needs("onnxruntime")
def test_an_exported_model_keeps_its_ops_and_a_quantized_one_its_int8(workdir):
    from onnxruntime import quantization

    torch.manual_seed(0)
    x = torch.randn(1, 3, 8, 8)
    torch.onnx.export(Net().eval(), x, "net.onnx", dynamo=False, input_names=["x"])
    found, notes = layers_of("net.onnx")
    stem = "conv2d in_channels=3 out_channels=8 size={} kernel=3 stride=2 bias=true"
    assert found == {
        f"{stem.format(8)} padding_after=1 pre=pad post=relu6": "stem",
        stem.format(9): "stem",
        f"{BLOCK} post=add+relu": "blocks.0.0",
        BLOCK: "blocks.0.0",
        "conv2d in_channels=8 out_channels=2 size=4 kernel=1 bias=true": "head",
        "conv2d in_channels=8 out_channels=2 size=4 kernel=1 bias=true post=hardswish": "head",
    }
    assert "Left out" not in notes

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return self.left.pop() if self.left else None

    for form in quantization.QuantFormat:
        (samples := Samples()).left = [{"x": x.numpy()}]
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            "net.onnx", "int8.onnx", samples, form, per_channel=True, activation_type=unsigned
        )
        cases = list(import_source("int8.onnx", {})[0])
        assert [(one.dtype, one.scales) for one in cases] == [("uint8", "channel")] * 4
        assert [one.post for one in cases[2:]] == ["hardswish", "none"]
        assert (cases[0].pre, cases[0].zero_point > 0, cases[1].post) == ("pad", True, "add")


@needs("onnxruntime")
def test_a_model_whose_lengths_depend_on_its_data_is_run_once(workdir):
    import onnx.parser

    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
    g (float[1,1,n] x) => (float[1,1,m] y) <float[1,1,2] w = {1, 2}, int64[1] axes = {0}> {
        places = NonZero(x)
        real = Cast <to = 1> (places)
        kept = ReduceMax(real, axes)
        signal = Unsqueeze(kept, axes)
        y = Conv(signal, w)
    }""")
    onnx.save(model, "model.onnx")
    assert list(layers_of("model.onnx", dim=7)[0]) == ["conv1d size=7 kernel=2"]
    np.savez("mine.npz", x=[[[1, 0, 2, 0, 3]]])
    found, notes = layers_of("model.onnx", input="mine.npz")
    assert (list(found), "run once on mine.npz" in notes) == (["conv1d size=3 kernel=2"], True)
    for arrays, cure in [({"X": [1]}, "did you mean 'x'"), ({"x": [1]}, "the model takes")]:
        np.savez("mine.npz", **arrays)
        with pytest.raises(sweep.BadInput, match=cure):
            layers_of("model.onnx", input="mine.npz")


@needs("onnxruntime")
def test_automatic_padding_reaches_the_runtime(workdir):
    import onnx.parser

    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
    g (float[1,1,5] x) => (float[1,1,5] y) <float[1,1,2] w = {1, 2}> {
        y = Conv <auto_pad = "SAME_UPPER", dilations = [2]> (x, w)
    }""")
    onnx.save(model, "model.onnx")
    rows = run_on_integers("model.onnx", "onnxruntime", progress=False)
    assert statuses(rows, tensor="output") == ["error", "exact"]


@needs("onnx")
@pytest.mark.parametrize(
    ("tail", "ending", "left_out"),
    [
        ("y = QuantizeLinear(c, s, z)", "", None),
        ("y = QuantizeLinear(c, s, signed)", "", "an output in int8"),
        ("y = QuantizeLinear(c, s)", "", "the output's own zero point"),
        ("y = Relu(c)", " post=relu", "an output that is not quantized"),
        ("y = Identity(c)\n other = Relu(y)", "", "an output that is not quantized"),
    ],
)
def test_what_a_quantized_case_cannot_hold_is_said(workdir, tail, ending, left_out):
    import onnx.parser

    text = """<ir_version: 9, opset_import: ["": 19]> g (uint8[1,1,4] x) => (float[1,1,4] y)
    <float s = {1}, uint8 z = {7}, int8 signed = {5}, int8 none = {0}, int8[1,1,1] w = {2}> {
        d = DequantizeLinear(x, s, z)
        v = DequantizeLinear(w, s, none)
        c = Conv(d, v)
        TAIL
    }""".replace("TAIL", tail)
    lines, notes = imported(onnx.parser.parse_model(text).SerializeToString())
    assert lines == [f"conv1d size=4 kernel=1 dtype=uint8 zero_point=7{ending}"]
    assert left_out in notes if left_out else "Left out" not in notes
    asymmetric = onnx.parser.parse_model(text.replace("s, none", "s, signed"))
    assert "the weight's zero point" in imported(asymmetric.SerializeToString())[1]


def test_capture_takes_a_quantized_model_and_its_folder_runs_as_one_sweep(workdir):
    from torch.ao import quantization

    torch.manual_seed(0)
    inner = nn.Sequential(nn.Conv1d(3, 8, 3), nn.ReLU(), nn.Conv1d(8, 4, 2, 2, groups=2))
    model, x = nn.Sequential(quantization.QuantStub(), inner).eval(), torch.randn(2, 3, 20)
    quantization.fuse_modules(model, [["1.0", "1.1"]], inplace=True)
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    quantization.prepare(model, inplace=True)(x)
    quantization.convert(model, inplace=True)
    with sweep.capture("layers") as lines:
        model(x)
    assert [(one.dtype, one.post) for one in map(parse_line, lines)] == [("uint8", "relu"), ("uint8", "none")]
    assert list(run_on_integers(lines, "cpu", progress=False).layers) == ["1.0", "1.2"]

    arrays = dict(np.load(second := "layers/0002_conv1d.npz"))
    arrays["output"][1, 2, 3] ^= 2
    np.savez(second, **arrays)
    rows = sweep.run("./layers", "cpu", out="run", progress=False)
    assert list(zip(rows.device, rows.failed, strict=True)) == [
        ("cpu", False),
        ("file", False),
        ("cpu", False),
        ("file", True),
    ]
    summary = invoke("run", "run", "--failed").stdout
    assert "output of layer 1.2 in 0002_conv1d.npz is wrong" in summary
    assert f"--data {workdir / second} -d file" in summary
    with pytest.raises(sweep.BadInput, match="tensors are fixed"):
        sweep.run("./layers", "cpu", set={"stride": 1})


def test_a_cudnn_error(workdir):
    text = """[rank1]: RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR
torch.backends.cudnn.benchmark = True
data = torch.randn([2, 4, 9, 8, 7], dtype=unsupported, device='cuda').to(memory_format=torch.channels_last_3d)
net = torch.nn.Conv3d(4, 6, kernel_size=[3, 1, 2], padding=[1, 0, 0], \
stride=[2, 2, 2], dilation=[1, 1, 1], groups=2)
open("ran", "w")
    data_type = CUDNN_DATA_BFLOAT16
data = torch.randn([2, 4, 9], dtype=torch.float, device='cuda')
"""
    lines, notes = imported(text)
    layouts = " ".join(f"{role}_layout=channels_last" for role in ("input", "weight", "grad"))
    assert lines == [
        "conv3d batch=2 in_channels=4 out_channels=6 size=9x8x7 kernel=3x1x2 stride=2 padding=1x0x0 groups=2 "
        f"bias=true dtype=bfloat16 {layouts}"
    ]
    assert ("line 7: its snippet is cut short" in notes, "-d cuda,benchmark=on" in notes) == (True, True)
    assert not Path("ran").exists()


@needs("jax")
def test_what_jax_prints_gives_the_forward_op_and_both_gradients(workdir):
    import jax

    def loss(x, w):
        numbers = (2, 1), ((1, 0), (2, 2)), None, (1, 2), ("NHWC", "HWIO", "NHWC"), 2
        return jax.lax.conv_general_dilated(x, w, *numbers).sum()

    shapes = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((3, 9, 8, 4), (3, 2, 2, 6))]
    lowered = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(*shapes)
    generic = lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)
    for text in (lowered.as_text(), lowered.as_text("hlo"), generic):
        cases = sorted(map(parse_line, imported(text)[0]), key=lambda case: case.output_size)
        assert [case.shapes["grad_output"] for case in cases] == [(2, 6, 3, 2), (3, 6, 4, 10), (3, 4, 9, 8)]
        assert cases[1].line == (
            "conv2d batch=3 in_channels=4 out_channels=6 size=9x8 kernel=3x2 stride=2x1 padding=1x2 "
            "dilation=1x2 groups=2 input_layout=channels_last padding_after=0x2"
        )
        assert (cases[2].op, cases[2].stride, cases[2].leading_pads) == ("conv_transpose2d", (2, 1), (1, 2))


def test_the_calls_of_cudnn_in_xlas_logs_and_programs(workdir):
    text = """W 79 picker.cc:729] Conv: (f16[2,2,8,8]{3,2,1,0}, u8[0]{0}) custom-call(f16[2,4,6,6]{3,2,1,0}, \
f16[3,3,2,4]{1,0,2,3}), window={size=3x3}, dim_labels=bf01_01io->bf01, \
custom_call_target="__cudnn$convBackwardInput"
  x = f32[2,2,8,8] parameter(0)
  w = f32[4,2,3,3] parameter(1)
  b = f32[4] parameter(2)
  z = f32[2,4,6,6] parameter(3)
  fused = (f32[2,4,6,6], u8[0])
    custom-call(x, w, b, z),
    window={size=3x3}, dim_labels=bf01_oi01->bf01,
    custom_call_target="__cudnn$convBiasActivationForward", backend_config={"activation_mode":"kRelu"}
  lost = f32[2,4,6,6] convolution(x, elsewhere), window={size=3x3}, dim_labels=bf01_oi01->bf01
"""
    lines, notes = imported(text)
    assert lines == [f"{TWO} dtype=float16 grads=input", f"{TWO} bias=true post=add+relu"]
    assert "line 10: the text lacks its operands' shapes" in notes


def counted(text):
    """The case lines, and how many convolutions there are and are skipped."""
    Path("source").write_text(text)
    found = import_file(Path("source"))
    return [case.line for case in found.cases], found.counts()["problems"], found.counts()["skipped"]


HLO = """x = f32[2,2,8,8] parameter(0)
w = f32[4,2,3,3] parameter(1)
{name} = f32[2,4,6,6] convolution(x, /*index=1*/w), window={{size=3x3}}, dim_labels=bf01_oi01->bf01{more}
"""
MLIR = """%0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
  window = {{}} {{{more}}} : (tensor<2x2x8x8xf32>, tensor<4x2x3x3xf32>) -> tensor<2x4x6x6xf32> {after}
"""


@pytest.mark.parametrize(
    "text",
    [
        HLO.format(name="y", more=', metadata={op_name="Block(stride=2, pad=1_1)/window={stride=2x2}"}'),
        HLO.format(name="y", more=', metadata={op_name="BackwardInput" a="feature_group_count=2"}'),
        HLO.format(name="BackwardFilter.1", more=" // window={stride=2x2}"),
        HLO.format(name="y", more=', frontend_attributes={stride="2"}, backend_config={"rhs_dilate=2"}'),
        HLO.format(name="y", more='\nz = f32[2] abs(y), metadata={op_name="] convolution(x)"}'),
        HLO.format(name="y", more="\n// z = f32[2] convolution(y, y), dim_labels=bf01_oi01->bf01"),
        MLIR.format(more='name = "stride = [2, 2]", my.pad = 1', after='loc("%1 = stablehlo.convolution(%")'),
        MLIR.format(more="// stride = [2, 2]\n", after="\nerror: 'stablehlo.convolution' op is slow"),
        MLIR.format(more="", after="\n%1 = stablehlo.convert %0\n// CHECK: %2 = stablehlo.convolution(%x"),
    ],
)
def test_names_and_comments_say_nothing_about_a_convolution(workdir, text):
    assert counted(text) == ([TWO], 1, 0)


@pytest.mark.parametrize(
    "other",
    [
        "z = f32[2,4,6,6] convolution(x, w), window={size=3x",
        "z = f32[2,4,6,6] convolution(x, ",
        'z = f32[2,4,6,6] custom-call(x, w), custom_call_target="__onednn$convolution"',
        'z = f32[2,2,8,8] custom-call(x, w), dim_labels=bf01_oi01->bf01, custom_call_target="InputGrad"',
        "h = f16[2,2,8,8] parameter(2)\nz = f32[2,4,6,6] convolution(h, w), dim_labels=bf01_oi01->bf01",
        '%1 = "stablehlo.dynamic_conv"(%x, %w, %p) : (tensor<1xf32>, tensor<1xf32>, tensor<2xi32>)',
        "%1 = stablehlo.custom_call @my_conv(%x, %w)",
        "%1 = linalg.conv_2d_nchw_fchw ins(%x, %w)",
    ],
)
def test_every_other_convolution_of_a_program_is_counted(workdir, other):
    assert counted(f"{other}\n".join([HLO.format(name="y", more=""), ""])) == ([TWO], 2, 1)


def traced(run):
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        run()
    profile.export_chrome_trace("trace.json")
    return counted(Path("trace.json").read_text())


def test_a_trace_counts_each_call_once_whichever_op_makes_it(workdir):
    model, x = (
        nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 1, 1)).eval(),
        torch.ones(2, 2, 8, 8),
    )
    lines = [
        f"{TWO} bias=true grads=none",
        "conv2d batch=2 in_channels=4 size=6 kernel=1 bias=true grads=none",
    ]
    assert traced(lambda: model(x)) == (lines, 2, 0)
    frozen, opaque = torch.jit.optimize_for_inference(torch.jit.script(model)), to_mkldnn(model)
    assert traced(lambda: opaque(x.to_mkldnn())) == (lines, 2, 0)
    assert traced(lambda: frozen(x)) == ([], 2, 2)
    assert traced(lambda: torch.conv_tbc(torch.ones(5, 1, 2), torch.ones(3, 2, 1), torch.ones(1))) == (
        [],
        1,
        1,
    )
    w = torch.ones(4, 2, 3, 3)
    assert traced(lambda: torch.ops.aten.thnn_conv2d(x, w, [3, 3])) == ([], 1, 1)
    with torch.autocast("cpu", torch.bfloat16):
        assert traced(lambda: torch.conv2d(x, w)) == (
            [f"{TWO} dtype=bfloat16 grads=none"],
            1,
            0,
        )


def test_a_trace_counts_the_kernels_that_no_op_stands_for(workdir):
    events = [
        {"name": "triton_tem_fused_convolution_0", "cat": "cpu_op"},
        {"name": "triton_poi_fused_convolution_relu_1", "cat": "cpu_op"},
        {"name": "my::conv_block", "cat": "user_annotation"},
        {"name": "cudaGraphLaunch", "cat": "cuda_runtime", "args": {"correlation": 7}},
        *(
            {"name": "sm90_xmma_fprop_implicit_gemm", "cat": "kernel", "args": {"correlation": n}}
            for n in (7, 8)
        ),
    ]
    assert counted(json.dumps({"traceEvents": events})) == ([], 2, 2)


def test_a_profilers_trace(workdir):
    layer, x = nn.ConvTranspose2d(2, 4, 3, 2), torch.ones(2, 2, 8, 8).to(memory_format=torch.channels_last)
    for shapes in (True, False):
        with torch.profiler.profile(record_shapes=shapes) as profile:
            layer(x).sum().backward()
        profile.export_chrome_trace(f"{shapes}.json")
    keys = f"{TWO.replace('conv', 'conv_transpose')} stride=2 bias=true input_layout=channels_last"
    lines, _ = imported(gzip.compress(Path("True.json").read_bytes()))
    assert lines == [f"{keys} grads=none", f"{keys} grad_layout=expanded"]
    with pytest.raises(sweep.BadInput, match="record_shapes=True"):
        import_source("False.json", {})
    with pytest.raises(sweep.BadInput, match="no whole trace"):
        imported(Path("True.json").read_bytes()[:3000])


@pytest.mark.parametrize(
    ("text", "endings", "left_out"),
    [
        ("--dir=FWD_I --attr-post-ops=,sum+clip:0:6", ["grads=none", "grads=none post=add+relu6"], ""),
        ("--dir=FWD_D,BWD_D --attr-post-ops=relu", ["grads=none post=relu", "grads=input"], ""),
        (
            "--attr-post-ops=relu:0.5+tanh+add:f32:per_oc",
            ["bias=true grads=none post=leaky_relu+add"],
            "a leaky relu's own slope",
        ),
        (
            "--dt=u8:s8:f32 --attr-scales=src:common:0.5+wei:per_oc --attr-zero-points=src:common:7",
            ["bias=true dtype=uint8 grads=none scales=channel zero_point=7"],
            "an output in f32",
        ),
    ],
)
def test_benchdnns_attributes(workdir, text, endings, left_out):
    lines, notes = imported(f"{text} ic2oc4ih8kh3")
    assert lines == [f"{TWO} {ending}".strip() for ending in endings]
    assert left_out in notes if left_out else "Left out" not in notes


def test_a_line_of_onednns_log_and_the_way_back(workdir):
    text = (
        "onednn_verbose,v1,primitive,exec,cpu,convolution,brg_conv_fwd:avx512_core_vnni,forward_inference,"
        "src:s8::blocked:acdb::f0 wei:s8:a:blocked:AcdB16a4b::f0 bia:undef::undef::: "
        "dst:s8::blocked:acdb::f0,"
        "attr-scales:src0:0:f32+wei:1:f32 attr-zero-points:src0:0:s32 attr-post-ops:sum+eltwise_relu,"
        "alg:convolution_direct,mb2_ic2oc4_ih8oh6kh3sh1dh0ph0_iw8ow6kw3sw1dw0pw0,0.1"
    )
    (line,), notes = imported(text)
    keys = "dtype=int8 input_layout=channels_last grads=none scales=channel zero_point=3 post=add+relu"
    assert (line, "own zero point" in notes) == (f"{TWO} {keys}", True)
    command, lost = command_of(parse_line(line))
    assert (imported(command)[0], lost) == ([line], [])


def test_a_tables_names_reach_the_rows_through_a_file_of_lines(workdir):
    Path("net.csv").write_text("layer,size,kernel,post\n=stem,5,3,Add+ReLU\nagain,5,3,add+relu\nhead,5,1,\n")
    assert invoke("import", "net.csv", "--layers", "--out", "cases.txt").exit_code == 0
    rows = sweep.run("cases.txt", "cpu", out="run", progress=False)
    assert list(rows.layers.unique()) == ["=stem, again", "head"]
    assert "'=stem" in Path("run/results.csv").read_text()
