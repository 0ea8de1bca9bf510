import pickle
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import sweep
from sweep import BadInput
from sweep.cases.importers.recognise import import_file
from sweep.cases.loading import import_source
from tests.support import ROOT, imported

LINE = "conv2d in_channels=3 out_channels=8 size=9 kernel=3x5"
STORED = ROOT / "tests" / "stored" / "format-1"


@pytest.mark.parametrize(
    "text",
    [
        "op,in_channels,out_channels,size,kernel\nconv2d,3,8,9,3x5\n",
        '\ufeffOur net;;;\r\nIn Channels;OUT_CHANNELS;Input size;Kernel_Size\r\n;;;\r\n3;8;9;"(3, 5)"\r\n',
        "C\tK\tH\tW\tR\tS\n3.0\t8.00E+00\t9\t9\t3\t5\n",
        'type,input_shape,filters,kh,kw,bias\nnn.Conv2d,"[1, 3, 9, 9]",8,3,5,FALSE\nReLU,,,,,\n',
        'convolutions\nLayer (type),input_shape,ic,oc,kernel\nConv2d-1,"(1, 9, 9, 3)",3,8,3x5\n'
        "DepthwiseConv2D,,3,8,1",
        "# a comment\nname,ic,oc,size,kernel\n#1,3,8,9,3x5\n# a comment, too",
        f"case\n{LINE}\n{LINE}\n",
        "name,ic,oc,size,k,padding_mode,dtype\nstem,3,8,9,3 x 5,zeros,torch.float32\nTotal,3,8,9,,,\n",
    ],
)
def test_a_table_as_people_save_it(workdir, text):
    assert imported(text, "layers.csv")[0] == [LINE]
    assert imported(text.removeprefix("\ufeff").encode("utf-16"), "layers.csv")[0] == [LINE]


def test_the_rank_and_the_op_follow_the_row(workdir):
    text = "op;size;kernel;padding\nConvTranspose1d;9;3;\nconv;4x5x6;2;same\n;9;3;1\n;(9,);(3,);\n"
    assert imported(text)[0] == [
        "conv_transpose1d size=9 kernel=3",
        "conv3d size=4x5x6 kernel=2 padding=same",
        "conv2d size=9 kernel=3 padding=1",
        "conv1d size=9 kernel=3",
    ]


def test_a_strided_same_is_tensorflows(workdir):
    lines, _ = imported("size,kernel,stride,padding\n15,3,2,same\n16,3,2,same")
    assert lines == [
        "conv2d size=15 kernel=3 stride=2 padding=1",
        "conv2d size=16 kernel=3 stride=2 padding_after=1",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size;kernel\n9;3\n\n9;3,5", "row 4: column 'kernel': '3,5' is ambiguous"),
        ("size;kernel;in_channels\n9;3;1.024", "row 2: column 'in_channels': '1.024' is ambiguous"),
        ("size,kernel\n9,(3, 5)", "row 2 has more cells than the header"),
        ("size,kernel\n9,3-May", "row 2: column 'kernel'"),
        ("size,kernel,kernel_size\n9,3,5", "column 'kernel_size': '5' contradicts column 'kernel'"),
        ('size,kernel,pads\n9,3,"(0, 0, 1, 1)"', "column 'pads': 4 numbers for 2 axes are ambiguous"),
        ("size,kernel,strde\n9,3,2", "column 'strde' looks like a misspelt key; call it stride"),
        ("size,stride,k\n9,1,3", "column 'k' is ambiguous"),
        ("size,kernel\n9,", "row 2: it has no kernel_h"),
        (f"case,batch\n{LINE},2", "column 'batch': it contradicts the column case"),
        ('input_shape,kernel\n"(1, 9, 9, 3)",3', "column 'input_shape': its channels may come first or last"),
        ("op,size_h,size_w,kernel\nconv1d,9,8,3", "column 'size_h': the row's op has no such axis"),
        ("size,kernel,padding,padding_mode\n9,3,2,valid", "valid contradicts the padding"),
        ('size,kernel,note\n9,3,"open\n9,5,x', "check its quotes"),
        ("op,size,kernel\ncovn2d,9,3", "did you mean 'conv2d'"),
        ("size,kernel,stride0\n9,3,2", "is like a key, but is none; give it a key's name, with the axis"),
        ("size,kernel,padding_end\n9,3,2", "is like a key, but is none"),
        ("size,Kernel (WxH)\n9,3x5", "has the width first"),
        ("ih,iw,input_depth,kernel\n9,9,3,3", "call it size_d or in_channels"),
        ("input size,kernel\n9x9x3,3", "9x9x3 is ambiguous"),
        ("input,kernel\n1x48x64x3,3", "its channels may come first or last"),
        ("input,weight\n1x9x9x3,8x3x3x3", "the weight's axes may be in PyTorch's order or in another"),
        ("input,weight\n1x8x9x9,8x1x3x3", "add the column groups"),
        ("input,weight,output\n1x3x9x9,8x3x3x3,1x4x7x7", "the other columns give 8 output channels"),
        ("size,kernel,filter\n9,3,8", "call the column kernel or out_channels"),
        ("a,b\n1,2", "no row names the keys"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_row_and_column(workdir, text, message):
    with pytest.raises(BadInput) as caught:
        imported(text, "layers.csv")
    assert message in str(caught.value)


def test_rows_that_are_no_case_and_columns_that_are_no_key_are_named(workdir):
    text = "size,kernel,padding_mode,dtype,flops\n9,3,,,1\n9,3,symmetric,,1\n9,3,,int4,1\n2,3,,,1"
    lines, notes = imported(text, "layers.csv")
    assert lines == ["conv2d size=9 kernel=3"]
    for words in (
        "row 3: a case cannot pad by 'symmetric'",
        "row 4: the dtype int4",
        "row 5",
        "out: flops",
    ):
        assert words in notes


def test_our_own_results_with_and_without_their_case_column(workdir):
    rows = sweep.load(STORED)
    rows.drop(columns="case").to_csv("keys.csv", sep=";")
    rows.drop(columns="case").to_parquet("keys.parquet")
    for source in (STORED, STORED / "results.csv", "keys.csv", "keys.parquet"):
        assert [case.line for case in import_source(str(source), {})[0]] == list(rows.case.unique())


def test_a_parquet_file_with_lists(workdir):
    frame = pd.DataFrame({"in_channels": [3], "out_channels": [8.0], "size": [9], "kernel_size": [[3, 5]]})
    frame.to_parquet("layers.parquet")
    assert [case.line for case in import_source("layers.parquet", {})[0]] == [LINE]


def test_a_pickle_is_never_opened(workdir):
    class Touch:
        def __reduce__(self):
            return Path("touched").touch, ()

    with pytest.raises(BadInput, match="never unpickles"):
        imported(pickle.dumps(Touch()), "model.pt")
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            "N,C,H,W,K,R,S,pad_h,pad_w,u,v,P,Q\n2,3,20,30,8,3,5,1,2,2,1,10,30",
            ["batch=2 in_channels=3 out_channels=8 size=20x30 kernel=3x5 stride=2x1 padding=1x2"],
        ),
        (
            "Type,Input size,Kernel,Dil,Grp,Cin,Cout\nDepthwiseConv2D,9x9,3x3,2,4,4,4\ndwconv,9,3,,,4,",
            [f"in_channels=4 out_channels=4 size=9 kernel=3 {more}groups=4" for more in ("dilation=2 ", "")],
        ),
        (
            "op,size,kernel,cin,depth_multiplier\nDepthwiseConv2D,9,3,4,2\nConv2D,9,3,4,1",
            ["in_channels=4 out_channels=8 size=9 kernel=3 groups=4", "in_channels=4 size=9 kernel=3"],
        ),
        (
            "layer,size,kernel\n#1,8x8,3x3\n# made on Monday, 3 runs\n#2,9x9,3x3",
            ["size=8 kernel=3", "size=9 kernel=3"],
        ),
        ("id,size,kernel\n1,8,3\n7,9,3", ["size=8 kernel=3", "size=9 kernel=3"]),
        (
            "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, "
            "Channels, Num Filter, Strides,\n"
            "first, 30, 26, 5, 3, 3, 12, 2,",
            ["in_channels=3 out_channels=12 size=30x26 kernel=5x3 stride=2"],
        ),
        (b"layer;size;kernel\r\nentr\xe9e;8\xd79\xa0;3 \xd7 3", ["size=8x9 kernel=3"]),
        ('size,kernel,calls,time (ms),_mine,Output Shape\n8,3,2,4,2,"(None, 6, 6, 1)"', ["size=8 kernel=3"]),
    ],
)
def test_the_tables_of_other_tools(workdir, text, lines):
    assert imported(text, "layers.csv")[0] == [f"conv2d {line}" for line in lines]


def test_id_is_a_depth_beside_a_kernels_depth(workdir):
    assert imported("id,ih,iw,kd,kh,kw\n4,5,6,2,2,2", "t.csv")[0] == ["conv3d size=4x5x6 kernel=2"]


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Schritt", "2"),
        ("u", "2"),
        ("atrous", "2x2"),
        ("layer_step", "2"),
        ("dt", "bf16"),
        ("flip", "true"),
        ("num_splits", "2"),
        ("mode", "reflect"),
        ("conv_type", "transposed"),
    ],
)
def test_a_column_that_may_change_the_cases_is_not_left_out(workdir, heading, cell):
    with pytest.raises(BadInput, match=f"column '{heading}' holds values such as '{cell}'"):
        imported(f"size,kernel,{heading}\n9,3,{cell}", "layers.csv")
    pd.read_csv("layers.csv").to_parquet("layers.parquet")
    with pytest.raises(BadInput, match="may change the cases"):
        import_source("layers.parquet", {})


def test_an_output_size_shows_a_stride_that_is_missing(workdir):
    with pytest.raises(BadInput, match="row 2: column 'oh': the other columns give an output of 7"):
        imported("ih,iw,kh,kw,oh,ow\n9,9,3,3,4,4", "layers.csv")


def test_a_workbook_gives_the_cases_of_all_its_sheets(workdir):
    book = openpyxl.Workbook()
    for row in (
        ["Our net"],
        [],
        ["size", "kernel", "stride", "bias"],
        [8, "3x5", 2, True],
        [9.0, 3, None, False],
    ):
        book.active.append(row)
    book.active.merge_cells("C4:C5")
    book.create_sheet("notes").append(["measured on Monday"])
    more = book.create_sheet("more")
    more.append(["size", "kernel", "pad_h", "pad_w"])
    more.append([5, 3, 1])
    more.merge_cells("C2:D2")
    book.save("layers.xlsx")
    lines, notes = imported(Path("layers.xlsx").read_bytes(), "no suffix")
    assert lines == [
        "conv2d size=8 kernel=3x5 stride=2 bias=true",
        "conv2d size=9 kernel=3 stride=2",
        "conv2d size=5 kernel=3 padding=1",
    ]
    assert "Sheet 'notes' was left out" in notes
    more["C2"] = "=INT(B2/2)"
    book.save("layers.xlsx")
    with pytest.raises(BadInput, match="sheet 'more': row 2: column 'pad_h': '=INT"):
        import_source("layers.xlsx", {})
    with pytest.raises(BadInput, match="a damaged or locked workbook"):
        imported(Path("layers.xlsx").read_bytes()[:900], "cut.xlsx")


@pytest.mark.parametrize(
    "columns",
    [
        "wstride,hstride",
        "W Stride,H Stride",
        "width_stride,height_stride",
        "stride_x,stride_y",
        "x_stride,y_stride",
        "Stride (w),Stride (h)",
        "horizontal stride,vertical stride",
    ],
)
def test_a_column_for_one_axis_keeps_it(workdir, columns):
    lines, _ = imported(f"w_in,h_in,kernel,{columns},_stride\n9,8,3,2,1,7", "layers.csv")
    assert lines == ["conv2d size=8x9 kernel=3 stride=1x2"]


@pytest.mark.parametrize(
    "text",
    [
        "input | kernel | output\n-- | -- | --\n1x3x9x9 | 8x3x3x5 | 1x8x7x5",
        "Bad:\n\n| **Input** | Weight |\n|:--|--:|\n"
        "| `[1, 3, 9, 9]` | **(8, 3, 3, 5)** |\n| Total | |\n\nThanks",
        "input size\tfilter shape\n9x9x3\t3x5x3x8",
        "x_shape;w_shape\n(None, 9, 9, 3);(8, 3, 5, 3)",
        "input,kernel,output\n1x3x9x9,3x5,1x8x7x5",
        "size,oc,ic,weight\n9,8,3,8x3x3x5",
        "```csv\nsize,kernel,ic,oc\n9,3x5,3,8\n```",
        "|size|kernel|ic|oc\n0|9|3x5|3|8",
        "size,kernel,ic,oc\n9,3x5,3,8\n\noc,ic,size,kernel\n8,3,9,3x5",
    ],
)
def test_whole_shapes_and_markdown(workdir, text):
    assert imported(text, "issue.md")[0] == [LINE]


def test_the_whole_shapes_of_other_ops(workdir):
    text = "op,input,kernel,groups\nconv1d,2x5x12,7x5x3,\nConvTranspose2d,1x4x5x6,4x3x2x2,2"
    assert imported(text, "layers.csv")[0] == [
        "conv1d batch=2 in_channels=5 out_channels=7 size=12 kernel=3",
        "conv_transpose2d in_channels=4 out_channels=6 size=5x6 kernel=2 groups=2",
    ]


def test_only_convolutions_count_as_skipped(workdir):
    others = "MaxPool2d,9,2\nLinear,1,1\nBatchNorm2d,9,64\nConvBlock,9,--\nConvert,9,\nTotal,,"
    Path("layers.csv").write_text(f"op,size,kernel\nconv2d,9,3\nDeformConv2d,9,3\n{others}")
    assert import_file(Path("layers.csv")).counts() == {"problems": 2, "skipped": 1, "repeated": 0}


def test_a_traceback_is_no_table(workdir):
    text = "return F.conv2d(\n        input, weight, bias, stride, padding\nMIOpenDriver conv -n 1 -c 1 -k 1"
    assert imported(text)[0] == ["conv2d size=32 kernel=3"]


def test_a_command_beside_a_markdown_table_is_read_too(workdir):
    text = "size | kernel\n-- | --\n9 | 3\n\nSo does `MIOpenDriver conv -n 1 -c 1 -k 1`"
    assert imported(text)[0] == ["conv2d size=9 kernel=3", "conv2d size=32 kernel=3"]
