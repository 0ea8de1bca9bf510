import pickle
from pathlib import Path

import pandas as pd
import pytest

import sweep
from sweep import BadInput
from sweep.api.importing import import_source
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


def test_a_strided_same_is_kept_where_its_sides_are_equal(workdir):
    lines, notes = imported("size,kernel,stride,padding\n15,3,2,same\n16,3,2,same")
    assert lines == ["conv2d size=15 kernel=3 stride=2 padding=1"]
    assert "row 3: PyTorch cannot express" in notes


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
        ("a,b\n1,2", "no row names the keys"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_row_and_column(workdir, text, message):
    with pytest.raises(BadInput) as caught:
        imported(text, "layers.csv")
    assert message in str(caught.value)


def test_rows_that_are_no_case_and_columns_that_are_no_key_are_named(workdir):
    text = "size,kernel,padding_mode,dtype,flops\n9,3,,,1\n9,3,reflect,,1\n9,3,,int8,1\n2,3,,,1"
    lines, notes = imported(text, "layers.csv")
    assert lines == ["conv2d size=9 kernel=3"]
    for words in (
        "row 3: PyTorch's convolution pads with zeros",
        "row 4: the dtype int8",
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
