import runpy
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.devices.spec import parse_devices
from sweep.model.job import DeviceInfo
from sweep.model.keys import CHOICES, KEYS
from sweep.model.verdict import Status
from sweep.runner.orders import LaneSetup
from sweep.triage.inquiry import Evidence
from sweep.triage.repro import write_script
from sweep.triage.rules import Rule
from sweep.triage.trial import Signature, Trial
from tests.support import ROOT, valid_cases

BY_ATEN = """
def convolution_backward(*arguments):
    wide = [one.double().contiguous() for one in arguments[:3]]
    gradients = torch.ops.aten.convolution_backward(*wide, *arguments[3:])
    return [one if one is None else (one + ERROR).to(arguments[0].dtype) for one in gradients]
"""


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=60)
@given(valid_cases, st.data())
def test_a_script_passes_on_a_right_kernel_and_fails_on_a_wrong_one(tmp_path_factory, case, data):
    keys = ("dtype", "fill", "input_layout", "weight_layout", "grad_layout")
    plain = {key: [word for word in CHOICES[key] if not KEYS[key].features_of(word)] for key in keys}
    case = replace(case, **{key: data.draw(st.sampled_from(plain[key])) for key in keys})
    tensor = data.draw(st.sampled_from(case.tensors))
    folder = tmp_path_factory.mktemp("repro")
    correct = (ROOT / "examples" / "round_once.py").read_text()
    kernel = folder / "kernel.py"
    kernel.write_text(correct)
    (spec,) = parse_devices([str(kernel)])
    evidence = Evidence(Trial(case, tensor, Signature(Status.WRONG, "")), "", Rule(()))
    script = write_script(evidence, spec, DeviceInfo("cpu", "", {}), None, LaneSetup([spec], {}))
    (folder / "repro.py").write_text(script.text)
    np.savez(folder / "repro.npz", **script.arrays)

    def run(source):
        kernel.write_text(source)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["repro.py"])
            patch.setattr(sys, "path", sys.path.copy())
            runpy.run_path(str(folder / "repro.py"))

    run(correct)
    run(f"{correct}\nimport torch\nERROR = 0\n{BY_ATEN}")
    if case.batch and case.fill != "nonfinite":
        wrong = correct.replace(
            "function(*operands, **arguments)", "(function(*operands, **arguments) + 1e4)"
        )
        with pytest.raises(SystemExit, match="elements are wrong"):
            run(f"{wrong}\nimport torch\nERROR = 1e4\n{BY_ATEN}")
