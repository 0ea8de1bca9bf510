import gzip
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep import BadInput
from sweep.cases.importers.benchdnn import command_of
from sweep.cases.importers.recognise import import_file
from sweep.cases.loading import import_source
from sweep.model.dtypes import FLOAT_DTYPES
from tests.support import cli, environment, imported, valid_cases

VERBOSE = (
    "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,forward_training,src:f32:a:blocked:abcd::f0 "
    "wei:f32:a:blocked:Acdb8a::f0 bia:undef::undef::: dst:f32:a:blocked:aBcd8b::f0,attr-scratchpad:user,"
    "alg:convolution_direct,mb2_ic3oc8_ih9oh7kh3sh1dh0ph0_iw9ow7kw3sw1dw0pw0,0.25"
)
ITS_CASE = "conv2d batch=2 in_channels=3 out_channels=8 size=9 kernel=3 grads=none"
TWO = "batch=2 in_channels=2 out_channels=4"
FWD_B = "bias=true grads=none"


@pytest.mark.parametrize(
    ("descriptor", "line"),
    [
        (
            'g2mb3ic4ih9oc6oh5kh3sh2ph1n"a name*3"',
            "conv2d batch=3 in_channels=4 out_channels=6 size=9 kernel=3 stride=2 padding=1 groups=2",
        ),
        ("ic2oc4_ih9kh3dh1", f"conv2d {TWO} size=9 kernel=3 dilation=2"),
        ("kh3oh9ih9oc4ic2", f"conv2d {TWO} size=9 kernel=3 padding=1"),
        ("ic2oc4ih9kh3sh2iw8kw2", f"conv2d {TWO} size=9x8 kernel=3x2 stride=2x1"),
        ("ic2oc4iw9kw3", f"conv1d {TWO} size=9 kernel=3"),
        ("ic2oc4id5kd2", f"conv3d {TWO} size=5 kernel=2"),
        ("ic2oc4ih8oh8kh2ph0", f"conv2d {TWO} size=8 kernel=2 padding=same"),
        # The right padding is 0, and PyTorch's is never read.
        ("ic2oc4ih8oh4kh3sh2ph1", f"conv2d {TWO} size=8 kernel=3 stride=2 padding=1"),
        (
            "--deconv ic2oc4ih4oh8kh3sh2ph1",
            f"conv_transpose2d {TWO} size=4 kernel=3 stride=2 padding=1 output_padding=1 {FWD_B}",
        ),
        ("ic2oc4ih8oh4kh3sh2ph0", f"conv2d {TWO} size=8 kernel=3 stride=2 padding_after=1"),
        (
            "--deconv ic2oc4ih4oh8kh3sh2ph0",
            f"conv_transpose2d {TWO} size=4 kernel=3 stride=2 {FWD_B} padding_after=1",
        ),
        ("--deconv ic2oc4ih4oh7kh3sh2", f"conv_transpose2d {TWO} size=4 kernel=3 stride=2 padding=1 {FWD_B}"),
    ],
)
def test_a_descriptor(workdir, descriptor, line):
    assert imported(descriptor)[0] == [line]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("--dt=bf16 ic2oc4ih8kh3sx2", "unknown key"),
        ("--dir=BWD_X ic2oc4ih8kh3", "a value that benchdnn does not take"),
        ("ic2oc4ih8kh3iw8", "has no kw"),
        ("g3ic2oc4ih8kh3", "multiple of groups"),
        ("ic2oc4ih8kh3sh0", "stride must be at least 1"),
        ("--dt=u8:f16:f32 ic2oc4ih8kh3", "different dtypes"),
        (VERBOSE[:-20], "cut short"),
        ("MIOpenDriver convfp8 -n 1", "dtype fp8"),
        ("MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 2 -c 4 -H 9", "cut short"),
        ("MIOpenDriver CBAInfer -F 4 -n 2 -c 4", "fusions"),
        ("MIOpenDriver conv $SHAPE", "names no shape"),
        (VERBOSE[:44], "cut short"),
        (VERBOSE[:150] + VERBOSE, "cut short"),
        ("I! CuDNN (v8902) function cudnnConvolutionForward() called:", "cuDNN's own log"),
        (
            "net = torch.nn.Conv2d(4, 6, kernel_size=[3, 3], padding=[1, 1], stride=[1, 1], groups=1)",
            "lacks the line",
        ),
        ("MIOpenDriver conv -n two", "-n has no whole number"),
    ],
)
def test_what_is_no_case_is_skipped_with_its_reason(workdir, text, reason):
    lines, notes = imported(f"{VERBOSE}\n{text}\n")
    assert lines == [ITS_CASE]
    assert "Skipped 1 convolution, at line 2" in notes
    assert reason in notes


def test_a_batch_file_keeps_its_options_from_line_to_line_and_through_includes(workdir):
    Path("shapes").write_text("# a comment with ic1oc1ih1kh1\nic2oc4ih9kh3 # too\n--mb=5\n")
    text = """
        --dir=FWD_B --dt=f32,bf16 --stag=axb --batch=shapes
        --dt=f16 --dir=BWD_D \\
          --stag=any ic2oc4ih7kh3
        --reset --deconv --batch=shapes
        --pool mb2ic2ih9kh3
    """
    assert imported(text)[0] == [
        f"conv2d {TWO} size=9 kernel=3 bias=true input_layout=channels_last grads=none",
        f"conv2d {TWO} size=9 kernel=3 bias=true dtype=bfloat16 input_layout=channels_last grads=none",
        "conv2d batch=5 in_channels=2 out_channels=4 size=7 kernel=3 dtype=float16 grads=input",
        f"conv_transpose2d {TWO} size=9 kernel=3 {FWD_B}",
    ]


def test_an_include_cycle_and_a_missing_include_are_refused(workdir):
    Path("other").write_text("--batch=source")
    with pytest.raises(BadInput, match="source -> other -> source"):
        imported("--batch=other")
    with pytest.raises(BadInput, match="line 2: there is no batch file 'absent'"):
        imported("ic2oc4ih9kh3\n--batch=absent")


def test_includes_that_double_at_each_level_are_read_once(workdir):
    for level in range(50):
        Path(f"f{level}").write_text(f"--batch=f{level + 1} --batch=f{level + 1}")
    Path("f50").write_text("ic2oc4ih9kh3")
    assert len(imported("--batch=f0")[0]) == 1


@settings(max_examples=300)
@given(valid_cases, st.data())
def test_a_case_goes_out_to_benchdnn_and_comes_back(case, data):
    layouts = st.sampled_from(["contiguous", "channels_last"])
    keys = {key: data.draw(layouts) for key in ("input_layout", "weight_layout", "grad_layout")}
    keys["grads"] = data.draw(st.sampled_from(["all", "none", "input", "weight"]))
    keys["grad_layout"] = "contiguous" if keys["grads"] == "none" else keys["grad_layout"]
    case = replace(case, dtype=data.draw(st.sampled_from(FLOAT_DTYPES)), **keys)
    command, lost = command_of(case)
    (back,), _ = import_source(command, {})
    assert not lost
    assert back.pads == case.pads
    assert replace(back, padding=case.padding) == case


def test_the_command_says_what_benchdnn_cannot_hold():
    done = cli("case", "conv_transpose2d size=4x5 kernel=3 dilation=2 input_layout=strided", "--benchdnn")
    assert done.stdout == (
        "benchdnn --deconv --dir=FWD_D,BWD_D,BWD_W --dt=f32 "
        "mb1_ic1oc1_ih4oh8kh3sh1dh1ph0_iw5ow9kw3sw1dw1pw0\n"
    )
    assert "input_layout=strided" in done.stderr


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_what_pytorch_really_prints(workdir):
    script = """if True:
        import torch
        print("epoch 1 --batch=32")
        last = torch.channels_last
        layer = torch.nn.Conv2d(8, 16, (3, 2), 2, (1, 0), (1, 2), 2)
        layer(torch.ones(2, 8, 17, 16, requires_grad=True)).sum().backward()
        torch.nn.Conv2d(8, 4, 3, bias=False)(torch.ones(2, 8, 9, 9).to(memory_format=last))
        torch.nn.ConvTranspose2d(8, 16, 3, 2, 1, 1)(torch.ones(2, 8, 17, 16))
    """
    log = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=environment(ONEDNN_VERBOSE="1")
    )
    done = cli("import", "-", input=log.stdout.decode())
    first = (
        "conv2d batch=2 in_channels=8 out_channels=16 size=17x16 kernel=3x2 stride=2 padding=1x0 dilation=1x2"
    )
    assert done.stdout.splitlines() == [
        f"{first} groups=2 bias=true grads=none",
        f"{first} groups=2 grads=input",
        f"{first} groups=2 bias=true",
        "conv2d batch=2 in_channels=8 out_channels=4 size=9 kernel=3 input_layout=channels_last grads=none",
        "conv_transpose2d batch=2 in_channels=8 out_channels=16 size=17x16 kernel=3 stride=2 padding=1 "
        "output_padding=1 bias=true grads=none",
    ]


@pytest.mark.parametrize(
    "prefix",
    [
        "dnnl_verbose,exec",
        "[rank 0] onednn_verbose,1693533460193.3,primitive,exec",
        "onednn_verbose,create:cache_miss",
    ],
)
def test_the_lines_of_other_releases(workdir, prefix):
    memory = "src_bf16::blocked:acdb:f0 wei_bf16::blocked:abcd:f0 bia_undef::undef::f0"
    rest = f"cpu,convolution,jit,backward_data,{memory}"
    lines, _ = imported(f"{prefix},{rest},,alg:direct,mb2_ic2oc4_iw9ow7kw3sw1dw0pw0,1.5e-2\r\n")
    assert lines == [f"conv1d {TWO} size=9 kernel=3 dtype=bfloat16 input_layout=channels_last grads=input"]


def test_miopen_commands_amid_a_log(workdir):
    shape = "-n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -l 1 -j 2"
    text = f"""[INFO] starting
        MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 {shape} -m conv -g 2 -F 4 -t 1
        MIOpenDriver conv {shape} -m trans -Y 1 -b 1 --in_layout NHWC
        MIOpenDriver convbfp16 --batchsize 1 -c 1 -k 1 --spatial_dim 3 --in_d 4 -H 5 -W 6 --fil_d 2 -F 1
        MIOpenDriver pool -n 2
    """
    layer = "batch=2 in_channels=4 out_channels=6 size=9x8 kernel=3x2 stride=2x1 padding=1x0"
    assert imported(text)[0] == [
        f"conv2d {layer} dilation=1x2 groups=2 dtype=float16 grads=weight",
        f"conv_transpose2d {layer} output_padding=1x0 dilation=1x2 bias=true input_layout=channels_last",
        "conv3d size=4x5x6 kernel=2x3x3 dtype=bfloat16 grads=none",
    ]


@pytest.mark.parametrize(
    "encode", [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_a_log_from_powershell_or_gzip(workdir, encode):
    assert imported(encode(f"{VERBOSE}\r\n"))[0] == [ITS_CASE]


def test_a_long_log_keeps_nothing_for_each_line(workdir):
    Path("log").write_text("".join(f"step {n}\n{VERBOSE}{n}\n" for n in range(10_000)))
    tracemalloc.start()
    cases, notes = import_source("log", {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(cases), "among 10,000 convolutions" in notes[0]) == (1, True)
    assert peak < Path("log").stat().st_size / 4


def test_commands_that_share_a_line_stay_apart(workdir):
    text = """MIOpenDriver conv -n 1 -c 1 -k 1 -u 2 -v 2; MIOpenDriver convfp16 -n 1 -c 1 -k 1 && echo -k 7
        ./benchdnn --conv --dt=bf16 ic2oc4ih8kh3; ./benchdnn --conv ic2oc4ih9kh3
        perf,cpu,jit,,--deconv --dt=f16,f64 ic2oc4ih8oh10kh3ph0n"up",0.1,0.2
        perf,cpu,jit,,--mode=P --conv ic2oc4ih7oh5kh3ph0,0.1,0.2
    """
    assert imported(text)[0] == [
        "conv2d size=32 kernel=3 stride=2",
        "conv2d size=32 kernel=3 dtype=float16",
        f"conv2d {TWO} size=8 kernel=3 bias=true dtype=bfloat16 grads=none",
        f"conv2d {TWO} size=9 kernel=3 {FWD_B}",
        f"conv_transpose2d {TWO} size=8 kernel=3 bias=true dtype=float16 grads=none",
        f"conv_transpose2d {TWO} size=8 kernel=3 bias=true dtype=float64 grads=none",
        f"conv2d {TWO} size=7 kernel=3 {FWD_B}",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "--dt=f32,\\\n     bf16\nic2oc4ih8kh3",
        "--dt=f32, \\ \r\n# two of them\r\n  bf16 \\\r\n  ic2oc4ih8kh3",
        "--dt=f32,bf\\\n  16 ic2oc4ih8kh3",
        "# not continued \\\n--dt=f32,bf16 ic2oc4\\\n  ih8kh3",
        "./benchdnn --conv \\\n  --dt=f32,bf16\\\n  ic2oc4ih8kh3",
    ],
)
def test_continued_lines(workdir, text):
    assert imported(text)[0] == [
        f"conv2d {TWO} size=8 kernel=3 bias=true{more} grads=none" for more in ("", " dtype=bfloat16")
    ]


def test_an_option_that_a_space_has_cut_is_not_dropped(workdir):
    with pytest.raises(BadInput, match="line 1: 'bf16' is neither an option nor a problem"):
        imported("--dt=f32, bf16\nic2oc4ih8kh3")


def test_match_selects_problems_until_a_reset(workdir):
    Path("shapes").write_text('ic2oc4ih5kh3n"a+b" ic2oc4ih6kh3n"aab" ic2oc4ih7kh1')
    lines, notes = imported(
        "--match=a+b --batch=shapes --match=kh1[[:alpha:]] --batch=shapes --reset ic2oc4ih8kh3"
    )
    assert lines == [
        f"conv2d {TWO} size={shape} {FWD_B}" for shape in ("5 kernel=3", "7 kernel=1", "8 kernel=3")
    ]
    assert "Ignored 4 items, first at shapes: line 1: --match leaves it out" in notes


def test_miopen_commands_without_the_drivers_name(workdir):
    commands = ["convbfp16 -n 2 -c 2 -k 4 -u 2 -v 2 -F 1 --iter 20", "conv --batchsize 2 -c 2 -k 4 -F 2"]
    lines = [
        f"conv2d {TWO} size=32 kernel=3 {more}"
        for more in ("stride=2 dtype=bfloat16 grads=none", "grads=input")
    ]
    assert imported("\n".join(["# from a model", *commands, "conv - the slowest layer"]))[0] == lines
    assert [case.line for case in import_source(commands[0], {})[0]] == lines[:1]


@pytest.mark.parametrize(
    ("text", "endings"),
    [
        ("--conv {}", [FWD_B]),
        ("./benchdnn {}", [FWD_B]),
        ("--dir=BWD_D --dir= {}", [FWD_B]),
        ("0:PASSED __REPRO: {}", [FWD_B]),
        ("7:FAILED (errors:3 total:9) __REPRO: --dir=BWD_D --cfg=f16 {}", ["dtype=float16 grads=input"]),
        ("run: --dir=BWD_W {}", ["grads=weight"]),
        ("--dir=FWD_B,FWD_I {}", [FWD_B, "grads=none"]),
        ("--dir=FWD_I --bia-dt=f32 {}", [FWD_B]),
    ],
)
def test_benchdnns_direction(workdir, text, endings):
    lines, _ = imported(text.format("ic2oc4ih8kh3"))
    assert lines == [f"conv2d {TWO} size=8 kernel=3 {ending}" for ending in endings]


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("--alg=wino ic2oc4ih8kh3", "--alg=wino"),
        ("--attr-fpmath=tf32 ic2oc4ih8kh3", "--attr-fpmath=tf32"),
        ("--attr-acc-mode=f16 ic2oc4ih8kh3", "--attr-acc-mode=f16"),
        ("--stag=aBx16b ic2oc4ih8kh3", "the layout aBx16b"),
        ("--alg=wino --alg=DIRECT --mode=P --strides=:: --attr-fpmath= --stag=abx ic2oc4ih8kh3", None),
        (VERBOSE.replace("direct", "winograd"), "alg:convolution_winograd"),
        (VERBOSE.replace("attr-scratchpad:user", "attr-fpmath:bf16"), "attr-fpmath:bf16"),
        (VERBOSE, None),
        ("MIOpenDriver conv -n 1 --in_cast_type fp8", "the flag --in_cast_type"),
        ("MIOpenDriver conv -n 1 --in_layout CHWN", "the layout CHWN"),
        ("MIOpenDriver conv -n 1 -t 1 -V 0 --iter 5", None),
    ],
)
def test_an_option_that_no_case_holds_is_named(workdir, text, left_out):
    notes = imported(text)[1]
    assert f"cannot hold them: {left_out} (1 time)." in notes if left_out else "Left out" not in notes


def test_a_fused_depthwise_layer_is_a_convolution_and_other_primitives_are_none(workdir):
    others = [
        VERBOSE.replace("convolution,", "pooling,"),
        "MIOpenDriver CBAInfer -F 2",
        "benchdnn --ip --batch=x",
    ]
    Path("log").write_text("\n".join([VERBOSE.replace("scratchpad:user", "post-ops:dw:k3s2p1"), *others]))
    assert import_file(Path("log")).counts() == {"problems": 2, "skipped": 1, "repeated": 0}


def test_a_weight_that_the_caller_gave_onednn_with_its_channels_last(workdir):
    lines, _ = imported(VERBOSE.replace("wei:f32:a:blocked:Acdb8a", "wei:f32::blocked:acdb"))
    assert lines == [ITS_CASE.replace("grads", "weight_layout=channels_last grads")]


@pytest.mark.parametrize(
    "text",
    [
        "MIOpenDriver: {}",
        "[MIOpenDriver] {}",
        "+ /opt/rocm/bin/MIOpenDriver {} 2>&1 | tee log",
        "#12 0.51 MIOpenDriver {}",
        "$DRIVER {}  # -k 7",
        "[rank0]: {}",
        "| 3 | `{}` | 0.2 ms |",
        '17,"{}",0.25',
        '{{"message": "MIOpenDriver {}\\n"}}',
        "It fails with MIOpenDriver {}.",
        "python train.py --model conv -n 3\n  # MIOpenDriver conv -n 7\n{}",
    ],
)
def test_what_stands_around_a_miopen_command(workdir, text):
    lines, notes = imported(text.format("conv -n 2 -c 2 -k 4 -H 9 -W 8 -m conv -g 2 -F 1"))
    assert lines == [f"conv2d {TWO} size=9x8 kernel=3 groups=2 grads=none"]
    assert "among 1 convolution." in notes


def test_miopen_commands_in_lists_and_over_two_lines(workdir):
    lines = [f"conv2d {TWO} size={size} kernel=3" for size in ("9x32", "32x8")]
    assert imported('["conv -n 2 -c 2 -k 4 -H 9", "conv -n 2 -c 2 -k 4 -W 8"]')[0] == lines
    assert (
        imported(repr(["MIOpenDriver", "conv", "-n", "2", "-c", "2", "-k", "4", "-H", "9"]))[0] == lines[:1]
    )
    with pytest.raises(BadInput, match="line 2: it goes on with the command above"):
        imported("MIOpenDriver conv -n 2 -c 2\n  -k 4 -H 9")
