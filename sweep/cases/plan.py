"""The cases that a config and its settings ask for, counted before any is run."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import prod

from sweep.cases.config import Config, GridTable, read_case_file, shipped_configs
from sweep.cases.expression import Expression
from sweep.cases.grid import Grid
from sweep.cases.overrides import check_axes, grids_of, read_overrides, table_of
from sweep.cases.sampling.parts import FILTERED, KEPT, MAX_COMBINATIONS
from sweep.cases.sampling.sample import Admission, take_sample
from sweep.cases.sampling.shipped import shipped_sample
from sweep.cases.scaling import reshaped
from sweep.cases.settings import Settings
from sweep.cases.spool import Spool
from sweep.cases.twins import Twins, with_fill_as_a_key, with_twin
from sweep.model.case import Case
from sweep.model.census import Census
from sweep.model.errors import BadInput, IncompleteRun, quote
from sweep.model.layers import layer_names, layers_text, with_layers
from sweep.model.line import why_invalid
from sweep.model.shard import Shard

MAX_SAMPLE = 1_000_000
MAX_CASE_ELEMENTS, MAX_SAMPLED_ELEMENTS = 2**28, 2**36
_SEARCHED_FOR_A_CASE = 50_000
_SPOT_CHECKS = 32


class Plan:
    """Iterating gives each valid case once. Making a plan finds every mistake in its input."""

    def __init__(
        self, config: Config, settings: Settings, is_supported: Admission = None, has_twins: bool = True
    ) -> None:
        self._config, self._settings, self._is_supported = config, settings, is_supported
        if settings.supported and not (settings.sample and is_supported):
            raise BadInput(
                "--supported chooses the cases of a sample on a device; use `sweep run --sample N`"
            )
        if config.source.files and (settings.set or settings.around or settings.max_elements):
            raise BadInput(
                "--around, --max-elements and any --set but dtype would change cases whose tensors are "
                "fixed; use --where"
            )
        if config.grids and (settings.around or settings.max_elements):
            cure = f"list its cases with `sweep import {config.source.name}` and the same option"
            raise BadInput(f"--around and --max-elements act on listed cases, not on grids; {cure}")
        self._filters = [Expression(text, f"where {quote(text)}") for text in settings.where]
        self._overrides = read_overrides(settings.set)
        self._adds_twins = has_twins and "fill" not in self._overrides
        self._names_read: set[str] = set().union(
            *(one.names for one in self._filters), *(one.names for one in self._overrides.values())
        )
        tables = [with_fill_as_a_key(one, self._names_read) if has_twins else one for one in config.grids]
        self._tables = [(table, list(grids_of(table, self._overrides))) for table in tables]
        self._grids = [grid for _, grids in self._tables for grid in grids]
        self._twins = Twins(self._grids)
        if not self._overrides:
            for table, grids in self._tables:
                _check_has_a_case(grids, table)
        self.census = Census(imported=config.imported, has_twins=has_twins)
        self._tensors_of_cases = bytearray()
        self._spool = Spool()
        self._grids_with_a_case: set[Grid] = set()
        # Cases spread evenly over the plan, to tell a broken device from a bad stretch of cases.
        self.spot_checks: list[Case] = []
        also = list(map(read_case_file, settings.also))
        self._also = [case for one in also for case in self._added(one)]
        self.insisted = config.insisted.union(*(one.insisted for one in also))
        self.smallest_elements = MAX_SAMPLED_ELEMENTS
        self.layers = self._name_layers()
        self.shard = Shard.parse(settings.shard)
        self._sample = None
        if settings.sample is not None:
            self._sample = self._take_sample(settings.sample, settings.sample_seed)
        self._count(self._cases(self.census))
        self.census.twins = self._twins.count
        self.census.emptied = self._emptied()
        self.census.made_invalid = dict(self._made_invalid()) if self._overrides else {}
        check_axes(self._overrides, self.census.by_op)
        if self.shard.of > self.census.cases:
            raise BadInput(
                f"--shard {self.shard}: some shards would be empty; use at most {self.census.cases}"
            )

    def __iter__(self) -> Iterator[Case]:
        """The cases of its shard. The census is of all shards."""
        cases = iter(self._spool)
        return cases if self.shard.of == 1 else self.shard.take(cases, self.census.cases)

    def layers_of(self, cases: Iterable[Case]) -> dict[str, str]:
        """The names of the layers that these cases came from, by their lines."""
        return {case.line: self.layers[case] for case in cases if case in self.layers} if self.layers else {}

    @property
    def tensors_of_its_shard(self) -> int:
        stretches = self.shard.stretches(self.census.cases)
        return sum(sum(self._tensors_of_cases[one.start : one.stop]) for one in stretches)

    def _emptied(self) -> list[str]:
        names = ["the listed cases"] if self._config.cases and not self._twins.listed else []
        for number, (table, grids) in enumerate(self._tables, 1):
            name = f"grid {number}" + (f" ({table.name})" if table.name else "")
            empty = [grid.op for grid in grids if grid not in self._grids_with_a_case]
            names += [name] if len(empty) == len(grids) else [f"{op} in {name}" for op in empty]
        return names

    def _made_invalid(self) -> Iterator[tuple[str, str]]:
        """A layer is still checked if another case of it is left, such as its bare convolution."""
        left = {name for names in self.layers.values() for name in layer_names(names)}
        layers = self._config.layers
        for case in dict.fromkeys(self._config.cases):
            names, grids = layers.get(case, []), self._grids_of_listed(case)
            if not (names and left.issuperset(layer_names(layers_text(names)))) and (
                reason := _why_all_invalid(grids, self._filters)
            ):
                yield with_layers(case.line, layers_text(names)), reason
        # A shipped config has grids for every kind of case, so that any `set` leaves some of them out.
        if self._config.source.path or self._config.source.name not in shipped_configs():
            for table, grids in self._tables:
                if self._grids_with_a_case.isdisjoint(grids) and (
                    reason := _why_all_invalid(grids, self._filters)
                ):
                    yield table.origin, reason

    def _added(self, also: Config) -> Iterator[Case]:
        for case in also.cases:
            yield from with_twin(case) if self._adds_twins and case not in also.with_a_fill else [case]

    def _cases(self, census: Census) -> Iterator[Case]:
        added, own = dict.fromkeys(self._also), 0
        cases = self._enumerate(census) if self._sample is None else iter(self._sample)
        if self._adds_twins:
            cases = self._twins.added_to(cases, None if self._sample is None else set(self._sample))
        for case in cases:
            own += 1
            if added:
                added.pop(case, None)
            yield case
        census.added = len(added)
        if own:  # added cases must not hide that all others were filtered out
            yield from added

    def _count(self, cases: Iterator[Case]) -> None:
        census, digest, spacing, source = self.census, hashlib.sha256(), 1, self._config.source
        for case in cases:
            if reason := why_it_cannot_run(case, bool(source.data) or case.line in source.files):
                raise BadInput(f"{self._config.source.name}: {case}: {reason}")
            if census.cases % spacing == 0:
                self.spot_checks.append(case)
            if len(self.spot_checks) > _SPOT_CHECKS:
                self.spot_checks, spacing = self.spot_checks[::2], spacing * 2
            census.cases += 1
            self._spool.append(case)
            self._tensors_of_cases.append(len(case.tensors))
            census.by_op[case.op] += 1
            census.largest_elements = max(census.largest_elements, case.elements)
            self.smallest_elements = min(self.smallest_elements, case.elements)
            digest.update(f"{case.line}\n".encode())
        census.digest, census.tensors = digest.hexdigest(), sum(self._tensors_of_cases)
        if not census.cases:
            raise _nothing_left(self._config.source.name, census, self._filters)

    def _take_sample(self, size: int, seed: int) -> list[Case]:
        if min(size, sum(grid.estimate_size() for grid in self._grids)) > MAX_SAMPLE:
            raise BadInput(f"--sample {size}: the limit is {MAX_SAMPLE:,}; ask for fewer cases")
        census = self.census
        listed = list(self._listed(census))
        asked, text = self._settings, self._config.source.text
        is_as_written = not (asked.set or asked.where or asked.supported)
        sample = shipped_sample(text, size, seed, self._grids) if is_as_written else None
        sample = sample or take_sample(listed, self._tables, self._filters, size, seed, self._is_supported)
        if sample.declined and not sample.cases:
            raise IncompleteRun(
                f"none of the {sample.declined:,} cases that were tried of {self._config.source.name} is "
                "supported, so nothing was checked; use a config that has cases which the device takes"
            )
        if sample.declined and len(sample.cases) < size:
            self._config.notes.append(
                f"--supported found only {len(sample.cases):,} of the {size:,} cases asked for, "
                f"and {sample.declined:,} that are not supported."
            )
        if self._filters and not (sample.whole or sample.declined) and len(sample.cases) < size:
            self._config.notes.append(
                f"Few cases meet --where: a search found {len(sample.cases):,}, and there may be more."
            )
        census.sampled_from = len(listed) + sample.outcomes.pop(KEPT, 0)
        census.filtered += sample.outcomes.pop(FILTERED, 0)
        census.invalid += sample.outcomes
        self._grids_with_a_case = sample.grids
        census.estimated, census.coverage = not sample.whole, sample.coverage
        if sample.whole and len(sample.cases) < size and not sample.declined:
            census.sampled_from = len(sample.cases)  # less those that two grids have
        return sample.cases

    def _enumerate(self, census: Census) -> Iterator[Case]:
        _check_size(self._grids)
        # All at once, since a later line may be an earlier one's twin.
        listed = dict.fromkeys(self._listed(census))
        yield from listed
        seen = itertools.count(1)
        for index, grid in enumerate(self._grids):
            earlier = [other for other in self._grids[:index] if other.op == grid.op]
            for combination in grid:
                if next(seen) > MAX_COMBINATIONS:
                    raise _too_large(grid, f"over {MAX_COMBINATIONS:,}")
                if combination is None or not _admit(combination, grid, self._filters, census):
                    continue
                self._grids_with_a_case.add(grid)
                # Asking the earlier grids, rather than remembering their cases, keeps memory flat.
                if (listed and combination in listed) or any(combination in other for other in earlier):
                    census.duplicates += 1
                else:
                    yield combination

    def _listed(self, census: Census) -> Iterator[Case]:
        wants_a_twin = self._twins.listed
        for listed in self._config.cases:
            is_silent = self._adds_twins and listed not in self._config.with_a_fill
            cases: Iterable[Case] = self._derived(listed, census)
            if is_silent and "fill" in self._names_read:
                cases, is_silent = (one for case in cases for one in with_twin(case)), False
            for case in cases:
                if case in wants_a_twin:
                    census.duplicates += 1
                    wants_a_twin[case] |= is_silent
                elif _admit(case, None, self._filters, census):
                    wants_a_twin[case] = is_silent
                    yield case

    def _derived(self, listed: Case, census: Census) -> Iterator[Case]:
        cases = self._variants(listed, census) if self._overrides else iter([listed])
        if self._settings.around or self._settings.max_elements:
            return reshaped(cases, self._settings.around, self._settings.max_elements)
        return cases

    def _name_layers(self) -> dict[Case, str]:
        """A case that `--set`, `--around` or `--max-elements` makes of a layer's case has its name too."""
        names: dict[Case, list[str]] = defaultdict(list)
        for listed, own in self._config.layers.items():
            for case in self._derived(listed, Census()):
                for one in with_twin(case):
                    names[one] += own
        return {case: layers_text(some) for case, some in names.items()}

    def _grids_of_listed(self, listed: Case) -> list[Grid]:
        return list(grids_of(table_of(listed, self._config.source.name), self._overrides))

    def _variants(self, listed: Case, census: Census) -> Iterator[Case]:
        grids = self._grids_of_listed(listed)
        if listed is self._config.cases[0]:
            _check_size(grids, copies=len(self._config.cases))
        return (case for grid in grids for case in grid if case and _admit(case, grid, [], census))


def why_it_cannot_run(case: Case, has_own_tensors: bool = False) -> str | None:
    if case.source.sampled:
        if max(map(prod, case.shapes.values())) > MAX_SAMPLED_ELEMENTS:
            return f"the limit for a tensor is {MAX_SAMPLED_ELEMENTS:,} elements; lower its size"
        return None
    if case.elements > MAX_CASE_ELEMENTS:
        return (
            f"it needs memory for {case.elements:,} elements and the limit for a case is "
            f"{MAX_CASE_ELEMENTS:,}; lower its batch, size, padding or channels, or use --max-elements "
            "or fill=sampled"
        )
    if case.source.supplied and not has_own_tensors:
        return "it needs your own tensors; give their file to `sweep case --data`, or remove fill and seed"
    return None


def _admit(case: Case, grid: Grid | None, others: list[Expression], census: Census) -> bool:
    if reason := why_invalid(case):
        census.invalid[reason] += 1
        return False
    filters = [grid.where, *others] if grid and grid.where else others
    keys = case.flat() if filters else {}
    if all(condition.holds(keys) for condition in filters):
        return True
    census.filtered += 1
    return False


def _check_has_a_case(grids: list[Grid], table: GridTable) -> None:
    """A grid with no valid case is a mistake, which the config's other grids would hide."""
    census = Census()
    for number, (grid, case) in enumerate((one, case) for one in grids for case in one):
        if number == _SEARCHED_FOR_A_CASE or (case and _admit(case, grid, [], census)):
            return
    raise _nothing_left(table.origin, census, [])


def _why_all_invalid(grids: list[Grid], filters: list[Expression]) -> str | None:
    """Returns None if some combination is valid, or if the filters would have left them all out anyway."""
    reason = None
    for number, case in enumerate(case for grid in grids for case in grid if case):
        if number == _SEARCHED_FOR_A_CASE or not (why := why_invalid(case)):
            return None
        if not reason:
            with suppress(ArithmeticError, BadInput):  # an invalid case may have no output size
                if not all(condition.holds(case.flat()) for condition in filters):
                    continue
            reason = why
    return reason


def _check_size(grids: list[Grid], copies: int = 1) -> None:
    sizes = {grid: grid.estimate_size() * copies for grid in grids}
    if sum(sizes.values()) > MAX_COMBINATIONS:
        raise _too_large(max(sizes, key=sizes.__getitem__), f"about {sum(sizes.values()):.2g}")


def _too_large(grid: Grid, size: str) -> BadInput:
    return BadInput(
        f"{grid.origin}: the config has {size} combinations and the limit is {MAX_COMBINATIONS:,}; "
        "narrow the ranges, or take some with --sample N"
    )


def _nothing_left(name: str, census: Census, filters: list[Expression]) -> BadInput:
    causes = [f"{count:,} dropped as {reason}" for reason, count in census.invalid.most_common()]
    if census.filtered:
        conditions = " and ".join(condition.origin for condition in filters) or "the grid's where"
        causes.append(f"{census.filtered:,} filtered out by {conditions}")
    explanation = ", ".join(causes) or "a range is empty"
    return BadInput(f"{name}: no valid case is left ({explanation}); change those keys or loosen the filter")
