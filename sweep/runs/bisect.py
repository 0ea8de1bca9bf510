"""The search of `sweep bisect`: one case, on release after release of a package."""

import difflib
import importlib.util
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from sweep.devices import registry
from sweep.devices.registry import ARRAY_FILE
from sweep.devices.runtime import Runtime
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.model.errors import BadInput, IncompleteRun, SweepError, quote
from sweep.model.text import counted, one_line, shorten
from sweep.model.verdict import Status
from sweep.runs.execution import execute
from sweep.runs.one_case import request_case
from sweep.runs.releases import Environment
from sweep.runs.request import Request
from sweep.store.folder import RunFolder

# What these devices import beside the packages whose versions they record.
_ALSO_NEEDS = {
    "inductor": ["setuptools"],
    "openvino": ["onnx"],
    "torchax": ["flax", "orbax-checkpoint"],
    "xla": ["torch-xla"],
}
# These work only with the same minor release of each other, and neither says so to an installer.
_COMPANIONS = (("torch", "torch-xla"), ("iree-base-compiler", "iree-base-runtime"))
# A failure that comes and goes would lead the search astray.
_REPEATS = 5


@dataclass(frozen=True)
class ReleaseResult:
    """What one release did. A check is a tensor with the fill of its operands."""

    failures: dict[tuple[str, str], str] = field(default_factory=dict)  # by check: the status and its cause
    passed: frozenset[tuple[str, str]] = frozenset()
    why_unchecked: str = ""
    packages: dict[str, str] = field(default_factory=dict)

    def beside(self, bad: "ReleaseResult") -> tuple[bool | None, str]:
        """Whether it is good, or None if it says nothing of the failure in `bad`; and that in words."""
        if self.failures:
            ways: dict[str, dict[str, None]] = {}
            for (tensor, _), way in self.failures.items():
                ways.setdefault(way, {})[tensor] = None
            how = "; ".join(f"{', '.join(tensors)} {way}" for way, tensors in ways.items())
            same = self.failures == bad.failures
            return (False, f"bad: {how}") if same else (None, f"skipped: it fails in another way: {how}")
        if self.passed and self.passed >= bad.failures.keys():
            return True, "good"
        return None, f"skipped: {self.why_unchecked}"


def search(
    releases: Sequence[str], attempt: Callable[[str], ReleaseResult], say: Callable[[str], None]
) -> range:
    """`releases` lead from the good end to the bad one. Returns the places from a good to a bad release."""
    good, bad = 0, len(releases) - 1
    failure = attempt(releases[bad])

    def is_good(place: int) -> bool | None:
        verdict, words = (failure if place == len(releases) - 1 else attempt(releases[place])).beside(failure)
        say(f"{releases[place]}: {words}")
        return verdict

    for end, flag, wanted, verb in ((bad, "--bad", False, "fails"), (good, "--good", True, "passes")):
        if (verdict := is_good(end)) is not wanted:
            seen = {True: "passes", False: "fails too", None: "is skipped"}[verdict]
            cure = f"give {flag} one on which the case {verb}" + (
                ", or try --with or --python" if verdict is None else ""
            )
            raise IncompleteRun(f"{flag} {releases[end]} {seen}, so no release is named; {cure}")
    untried = set(range(len(releases)))
    while left := [place for place in range(good + 1, bad) if place in untried]:
        untried.remove(place := left[len(left) // 2])
        if (verdict := is_good(place)) is not None:
            good, bad = (place, bad) if verdict else (good, place)
    return range(good, bad + 1)


def bisect(
    line: str,
    devices: list[str],
    package: str,
    ends: tuple[str, str],
    more: list[str],
    python: str | None,
    say: Callable[[str], None],
) -> bool:
    """Says each step and the answer. Returns whether that is one release."""
    spec = _one_device(devices)
    options = {"devices": devices, "jobs": 1, "no_known": True, "repeat": _REPEATS}
    request = request_case(line, None, options)[1]
    with _reading(f"--package {quote(package)}", "give a package's name alone, as in onnxruntime"):
        package = canonicalize_name(package, validate=True)
    with _reading(f"--good {quote(ends[0])} --bad {quote(ends[1])}", "give two versions, as in 1.23.2"):
        good, bad = map(Version, ends)
    if good.public == bad.public or good == bad:
        raise BadInput(f"--good and --bad are both {good.public}; give two releases")
    for one in more:
        with _reading(f"--with {quote(one)}", "give one requirement, as in 'numpy<2'"):
            Requirement(one)
    outcomes: dict[str, ReleaseResult] = {}

    with _scratch() as folder:
        environment = Environment(folder / "environment", python)
        for requirement in (f"{package}=={good}", f"{package}=={bad}", *more):
            environment.require(requirement)
        between = environment.releases_between(package, *sorted([good, bad]))
        releases = [str(one) for one in (good, *sorted(between, reverse=bad < good), bad)]
        say(f"{package}: {counted(len(between), 'release')} between {min(good, bad)} and {max(good, bad)}")
        request = replace(request, devices=[replace(spec, python=environment.python)])

        def attempt(release: str) -> ReleaseResult:
            try:
                packages = environment.install(
                    requirements_for(spec, package, release, more), _plug_in_modules(spec)
                )
                outcome = _run_case(request, package, release, packages)
            except SweepError as error:
                outcome = ReleaseResult(why_unchecked=shorten(one_line(str(error)), 400))
            return outcomes.setdefault(release, outcome)

        found = sorted((releases[place] for place in search(releases, attempt, say)), key=Version)

    before, *skipped, after = found
    was, now, did = ("good", "bad", "broke") if good < bad else ("bad", "good", "fixed")
    say(f"Last {was}: {before}. First {now}: {after}.")
    old, new = outcomes[before].packages, outcomes[after].packages
    for name in sorted((old | new).keys() - {package}):
        if old.get(name) != new.get(name):
            say(f"{name} changed with it, from {old.get(name, 'none')} to {new.get(name, 'none')}.")
    if skipped:
        say(f"INCOMPLETE: any of {', '.join(skipped)} (skipped) and {after} may be the first that {did} it")
    else:
        say(f"{package} {after} {did} it.")
    return not skipped


def _run_case(request: Request, package: str, release: str, packages: dict[str, str]) -> ReleaseResult:
    _verify(package, release, packages.get(package, "none"))
    with _scratch() as folder:
        finished = execute(replace(request, folder=RunFolder(folder)), progress=False)
        rows = finished.rows()
    reported = {canonicalize_name(key): one for key, one in finished.manifest.devices[0].versions.items()}
    _verify(package, release, reported.get(canonicalize_name(package), release))
    failures, passed, reasons = {}, set(), []
    for row in rows:
        check = row["tensor"], row["fill"]
        if row["failed"]:
            failures[check] = row["status"] + (f" ({row['cause']})" if row["cause"] else "")
        elif row["status"] == Status.UNSUPPORTED:
            reasons.append(f"{row['tensor']} is unsupported: {one_line(row['message'])}")
        elif finished.manifest.complete:
            passed.add(check)
    why = [*reasons, *finished.manifest.problems, "it checked too little"][0]
    return ReleaseResult(failures, frozenset(passed), why, packages)


def _verify(package: str, release: str, found: str) -> None:
    if not Requirement(f"{package}=={release}").specifier.contains(found, prereleases=True):
        raise IncompleteRun(f"{package} {found} is there in its place; check PYTHONPATH and uv's overrides")


@contextmanager
def _scratch() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="sweep-bisect-"))
    try:
        yield folder
    finally:
        try:
            shutil.rmtree(folder, ignore_errors=True)
        finally:  # Ctrl-C may land in the removal itself
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _reading(what: str, cure: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise BadInput(f"{what} cannot be read; {cure}") from None


def _one_device(devices: list[str]) -> DeviceSpec:
    specs = parse_devices(devices)
    if len(specs) != 1:
        raise BadInput("bisect takes one device; name it as in -d onnxruntime")
    (spec,) = specs
    if spec.python:
        raise BadInput("bisect builds the device's environment itself; replace python= with --python")
    # Only torch knows its devices, and it is a large download for a slip of the finger.
    meant = difflib.get_close_matches(spec.target, registry.named_back_ends(), 1, cutoff=0.8)
    if meant and spec.back_end == registry.OTHER_TORCH:
        raise BadInput(f"there is no device {quote(spec.target)}; did you mean {meant[0]!r}?")
    return spec


def requirements_for(spec: DeviceSpec, package: str, release: str, more: Sequence[str]) -> list[str]:
    """A companion of the package gets the same release, unless the user has chosen another."""
    needs = _packages_of(spec, package)
    free = set(needs) - {canonicalize_name(Requirement(one).name) for one in more}
    pins = [
        f"{other}=={Version(release).major}.{Version(release).minor}.*"
        for pair in _COMPANIONS
        for own, other in (pair, pair[::-1])
        if own == package and other in free
    ]
    return [f"{package}=={release}", *needs, *pins, *more]


def _packages_of(spec: DeviceSpec, package: str) -> list[str]:
    device = spec.device_class
    names = ["numpy", *_ALSO_NEEDS.get(spec.back_end, [])]
    if spec.back_end == ARRAY_FILE:
        return names
    if issubclass(device, Runtime):
        names += device.packages.values()
    elif not spec.plug_in:
        names.append("torch")
    if spec.runs_own_code:
        names.append("torch")
    # Builds such as onnxruntime-gpu hold the same files as onnxruntime.
    return [name for name in names if not (name == "onnxruntime" and package.startswith("onnxruntime-"))]


def _plug_in_modules(spec: DeviceSpec) -> list[Path]:
    """It is linked, as installing it would bring sweep and torch along, and may pin the library."""
    found = spec.plug_in and importlib.util.find_spec(spec.plug_in.partition(":")[0].partition(".")[0])
    return (
        [Path(next(iter(found.submodule_search_locations or [str(found.origin)]))).absolute()]
        if found
        else []
    )
