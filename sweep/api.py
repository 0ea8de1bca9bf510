"""The Python API."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.model.errors import BadInput, IncompleteRun, suggest
from sweep.model.files import expanded

if TYPE_CHECKING:
    import pandas as pd

    from sweep.networks.result import Comparison
    from sweep.runs.execution import Finished


def run(
    config: str | os.PathLike[str] | Iterable[str] | None = None,
    devices: str | Sequence[str | os.PathLike[str]] | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> "pd.DataFrame":
    """Run a sweep as `sweep run` does, and return its rows as `load` does.

    `config` is a path, the name of a shipped config (`quick` by default) or a list of case lines. The options
    are those of `sweep run`, as in `sample=100` or `no_csv=True`. Failures are rows whose `failed` is true.
    Raises BadInput before any work, and IncompleteRun when something went unchecked; the rows so far are then
    still in the run's folder.
    """
    finished = _run("run", config, {"devices": devices, **options}, progress)
    if not finished.has_a_verdict:
        raise IncompleteRun(f"{finished.folder.path}: {'; '.join(finished.manifest.problems)}")
    return _rows_of(finished)


def compare(
    model: Any,
    inputs: Any = None,
    devices: str | Sequence[str | os.PathLike[str]] | None = None,
    *,
    loss: Callable[[Any], Any] | None = None,
    grad_output: Any = None,
    progress: bool = True,
    **options: Any,
) -> "Comparison":
    """Say whether a model's outputs differ between devices, from which layer on, and why.

    `model` is a torch module, whose `inputs` are a tuple or a dict, or an ONNX file, whose `inputs` are an
    .npz file. With `loss`, a function of the module's result, or with `grad_output`, the gradients are
    compared too. The options are those of `run`. The result prints as the summary, and is true if it passed.
    """
    from sweep.networks.result import Comparison, compare_a_module

    options, backward = {"devices": devices, **options}, grad_output if loss is None else loss
    if loss is not None and grad_output is not None:
        raise BadInput("loss and grad_output both give the upstream gradient; leave one out")
    if isinstance(model, str | os.PathLike):
        if backward is not None or not isinstance(inputs, str | os.PathLike | None):
            raise BadInput("an ONNX file runs forward only, on inputs in an .npz file; give just that path")
        finished = _run("compare", model, {"input": inputs, **options}, progress)
        return Comparison(finished, _rows_of(finished))
    _check_options("compare", options)
    finished, tensors = compare_a_module(
        model, inputs, backward, options, progress, sys._getframe(1).f_globals
    )
    return Comparison(finished, _rows_of(finished), tensors)


def _check_options(function: str, options: Iterable[str]) -> None:
    from sweep.cases.settings import NAMES

    for name in {*options} - {*NAMES}:
        raise TypeError(f"sweep.{function} takes no {name!r}; {suggest(name, NAMES)}")


def _run(function: str, config: Any, options: dict[str, Any], progress: bool) -> "Finished":
    from sweep.networks.files import run_if_a_model
    from sweep.runs.execution import execute
    from sweep.runs.request import make_request, source_of

    _check_options(function, options)
    source = source_of(config)
    return run_if_a_model(source, options, progress) or execute(
        make_request(source, options, progress=progress), progress
    )


def _rows_of(finished: "Finished") -> "pd.DataFrame":
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the run in .* is incomplete")  # the caller is told otherwise
        return load(finished.folder.path)


def assert_correct(
    *,
    config: str | os.PathLike[str] | Iterable[str] | None = None,
    progress: bool = False,
    **keywords: Any,
) -> None:
    """Check callables, as in `assert_correct(conv2d=my_conv, supports=lambda case: case.groups == 1)`.

    The keywords are the names that a device file may define, its options such as `guard`, and the options
    of `run`. With `module=mine, reference=theirs, inputs=(x,)` it checks a module as `sweep check` does.
    Raises AssertionError if a case fails or nothing was checked, and BadInput before any work.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and not this code

    from sweep.assertion.check import why_it_fails
    from sweep.assertion.modules import MEMBERS, why_the_module_fails

    try:
        if keywords.keys() & MEMBERS:
            problem = why_the_module_fails(
                keywords | ({"config": config} if config else {}), sys._getframe(1)
            )
        else:
            problem = why_it_fails(config, keywords, progress, sys._getframe(1))
    except BadInput as error:
        raise error.with_traceback(None) from None
    if problem:
        raise AssertionError(problem)


def load(run_dir: str | os.PathLike[str]) -> "pd.DataFrame":
    """The rows of a run: one for each case, device and tensor.

    `attrs["path"]` is the run's folder and `attrs["complete"]` says whether everything was checked. A run
    that is incomplete, or still going, gives the rows so far and a warning. Raises BadInput if the files
    have lost rows or doubled them. The folder of a nightly job gives all its nights, with the columns
    `night` and `versions`.
    """
    import pandas as pd
    import pyarrow as pa

    from sweep.store.folder import RunFolder
    from sweep.store.history import history_folder, open_history
    from sweep.store.results import open_run
    from sweep.store.schema import PLAIN_INTEGERS, SCHEMA

    folder = RunFolder(Path(run_dir))
    if history_folder(folder.path).is_dir() and not folder.holds_a_run():
        with open_history(folder.path) as history:
            table = pa.concat_tables(history.rows.tables(history.rows.columns))
        complete = all(one.complete for one in history.manifests.values())
    else:
        with open_run(folder) as results:
            table = pa.concat_tables([SCHEMA.empty_table(), *results.tables(SCHEMA.names)])
        complete = results.manifest.complete
    if not complete:
        warnings.warn(
            f"the run in {folder.path} is incomplete: it does not check all that it names", stacklevel=2
        )
    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    frame = frame.astype(dict.fromkeys(PLAIN_INTEGERS, "int64"))
    frame.attrs.update(path=str(folder.path), complete=complete)
    return frame


@contextmanager
def capture(save: str | os.PathLike[str] | None = None) -> Iterator[list[str]]:
    """Record the convolutions that PyTorch runs in this block and thread, as a list of distinct case lines.

    With `save`, each call's tensors and results go to a file in that folder, which `sweep run` takes.
    """
    from sweep.cases.importers.live_model import capturing

    with capturing(None if save is None else expanded(save)) as lines:
        yield lines
    if not lines.imported["problems"]:
        warnings.warn("sweep.capture saw no convolution; run the model itself, in this thread", stacklevel=3)
