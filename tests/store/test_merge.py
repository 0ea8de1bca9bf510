import json
from pathlib import Path

import pandas as pd
import pytest

import sweep
from sweep.model.shard import Shard
from sweep.store import merge
from tests.stored_runs import STORED, edit_manifest, invoke, stored_rows, write_run
from tests.support import sizes, write_cases


def shard_of(index, of, devices=("cpu", "kernel.py")):
    rows = stored_rows()
    rows = rows[rows.case_number.isin(list(Shard(index, of).numbers(18))) & rows.device.isin(devices)]
    return write_run(
        f"{'+'.join(devices)}-{index}-of-{of}", rows, shard={"index": index, "of": of, "cases": 0}
    )


def test_real_shards_merge_to_the_files_of_an_unsharded_run(arrays):
    device, arrays.wrong = "arrays", {f"conv2d size=3x{size} kernel=3" for size in range(50, 303, 50)}
    Path("known.toml").write_text(
        f'[[known]]\nreason = "old"\ndevice = "{device}"\nwhere = "size_w % 100 == 0"'
    )
    lines = [line.replace("size=", "size=3x") for line in sizes(*range(3, 303))]
    common = ["run", write_cases(lines), "-d", device, "--known", "known.toml", "--out"]
    whole = invoke(*common, "whole")
    for index in (1, 2):
        assert f"shard {index}/2 has 150 of them" in invoke(*common, index, "--shard", f"{index}/2").stdout
    merged = invoke("merge", 2, 1, "--out", "merged")
    assert (whole.exit_code, merged.exit_code) == (1, 1)
    assert merged.stdout.replace("merged", "whole") == whole.stdout
    assert Path("merged/results.csv").read_text() == Path("whole/results.csv").read_text()
    assert "made by `sweep merge`" in invoke("run", "merged", "--resume").stderr
    assert "the shard changed from 1/2 to 2/2" in invoke("run", 1, "--resume", "--shard", "2/2").stderr


def test_devices_with_their_own_sharding_merge_in_steps(workdir, monkeypatch):
    monkeypatch.setattr(merge, "_ROWS_IN_HAND", 1)
    cpu = [shard_of(index, 3, ["cpu"]) for index in (1, 2, 3)]
    partial = invoke("merge", cpu[2], cpu[0], "--out", "partial")
    assert (partial.exit_code, "INCOMPLETE: cpu is missing shard 2/3" in partial.stdout) == (3, True)
    assert invoke("merge", "partial", shard_of(1, 1, ["kernel.py"]), cpu[1], "--out", "all").exit_code == 1
    pd.testing.assert_frame_equal(sweep.load("all"), sweep.load(STORED))


def test_a_device_with_nothing_to_check_in_one_shard_is_judged_on_the_whole(workdir):
    shards = [shard_of(index, 9) for index in range(1, 10)]
    problems = ["kernel.py checked nothing, as it supports none of these cases"]
    edit_manifest(shards[0], lambda manifest: manifest.update(complete=False, problems=problems))
    assert invoke("merge", *shards, "--out", "all").exit_code == 1
    idle = write_run("idle", stored_rows().query("op == 'conv1d'"))
    assert problems[0] in invoke("merge", idle, "--out", "none").stdout


def test_an_unfinished_shard_makes_the_whole_incomplete(workdir):
    first, second = shard_of(1, 2), shard_of(2, 2)
    edit_manifest(second, lambda manifest: manifest.update(finished=None, problems=["interrupted"]))
    done = invoke("merge", first, second, "--out", "all")
    assert (done.exit_code, f"{second} is unfinished: interrupted" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda one: one["plan"].update(digest="other"), "2-of-2 has other cases than"),
        (lambda one: one["judging"].update(strict=True), "--strict changed from False to True"),
        (lambda one: one["devices"][0].update(hardware="Abacus"), "but Abacus in"),
        (lambda one: one["devices"][0]["versions"].update(torch="3"), "the version of torch changed"),
        (lambda one: one["devices"][1].update(files={"kernel.py": "0"}), "the file kernel.py changed"),
    ],
)
def test_parts_that_do_not_belong_together_are_named_and_nothing_is_written(workdir, edit, message):
    first, second = shard_of(1, 2), shard_of(2, 2)
    edit_manifest(second, edit)
    done = invoke("merge", first, second, "--out", "all")
    assert (done.exit_code, message in done.stderr, Path("all").exists()) == (2, True, False)


def test_an_option_does_not_hide_that_the_shards_ran_on_different_platforms(workdir):
    shards = shard_of(1, 2), shard_of(2, 2)
    for shard, platform in zip(shards, ("tpu", "cpu"), strict=True):
        ran_on = {"platform": platform, "flags": {"platform": "auto"}}
        edit_manifest(shard, lambda manifest, ran_on=ran_on: manifest["devices"][0].update(ran_on))
    assert "platform changed from tpu to cpu" in invoke("merge", *shards, "--out", "all").stderr


def test_shards_that_overlap_are_refused(workdir):
    first = shard_of(1, 2)
    assert "shard 1/2 of cpu is doubled" in invoke("merge", first, first, "--out", "all").stderr
    assert "give all its shards the same N" in invoke("merge", first, shard_of(2, 3), "--out", "all").stderr


def test_each_shard_may_have_a_card_of_its_own(workdir):
    first, second = shard_of(1, 2), shard_of(2, 2)
    edit_manifest(second, lambda manifest: manifest["devices"][0]["flags"].update(ZE_AFFINITY_MASK="1"))
    assert invoke("merge", first, second, "--out", "all").exit_code == 1


def test_mixed_hardware_is_on_record_and_a_run_is_never_overwritten(workdir):
    first, second = shard_of(1, 2), shard_of(2, 2)
    edit_manifest(second, lambda manifest: manifest["devices"][0].update(hardware="Abacus"))
    done = invoke("merge", first, second, "--out", "all", "--mixed-hardware")
    assert (done.exit_code, "Abacus for shard 2." in done.stdout) == (1, True)
    assert json.loads(Path("all/manifest.json").read_text())["merged_from"][1]["hardware"] == "Abacus"
    assert "already holds a run" in invoke("merge", first, "--out", second).stderr
