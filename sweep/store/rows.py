"""Parquet files of rows, which DuckDB queries. What does not fit in memory goes to a temporary folder."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from sweep.model.errors import BadInput, IncompleteRun

_SETTINGS: dict[str, Any] = {
    "memory_limit": "512MB",
    # Each thread needs a share of that memory.
    "threads": min(os.cpu_count() or 1, 4),
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_BATCH_ROWS = 65_536
# A case's id as a number, which joins and groups in a fraction of the memory.
CASE_KEY = "('0x' || case_id)::UBIGINT"


def quoted(names: Iterable[str]) -> str:
    """Column names as a list in SQL, where `case` is a keyword."""
    return ", ".join(f'"{name}"' for name in dict.fromkeys(names))


def literals(words: Iterable[object]) -> str:
    """Our own words as a list in SQL. A user's text goes in a parameter."""
    return str(list(map(str, words)))


class Rows:
    """The rows stay the same while this is open, even if the file is replaced."""

    def __init__(self, path: Path, parquet: Path | Sequence[Path], stack: ExitStack) -> None:
        """`path` is what the user named, and `stack` closes all that this opens."""
        import duckdb  # the hardware test must run without it

        self.path = path
        self._numbers = itertools.count()
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="sweep-"))
        # By a descriptor or a link, since DuckDB would take a name for a pattern or a URL.
        with self._errors():
            if isinstance(parquet, Path):
                file = stack.enter_context(parquet.open("rb"))
                name, parts = f"/dev/fd/{file.fileno()}", [pyarrow.parquet.read_metadata(file)]
            else:
                links = [Path(scratch, f"{number:06}.parquet") for number in range(len(parquet))]
                for link, one in zip(links, parquet, strict=True):
                    link.symlink_to(one.absolute())
                name, parts = f"{scratch}/*.parquet", list(map(pyarrow.parquet.read_metadata, links))
        self.columns: list[str] = list(dict.fromkeys(name for one in parts for name in one.schema.names))
        self.count: int = sum(one.num_rows for one in parts)
        quoted_name = name.replace("'", "''")
        self._file = (
            f"read_parquet('{quoted_name}', file_row_number = true, union_by_name = {len(parts) > 1})"
        )
        self._database = stack.enter_context(duckdb.connect(config={**_SETTINGS, "temp_directory": scratch}))

    def source(self, *columns: str) -> str:
        """A subquery for these columns and for `place`, which is a row's number in the file."""
        if missing := [name for name in dict.fromkeys(columns) if name not in self.columns]:
            raise BadInput(f"{self.path} lacks the columns {', '.join(missing)}; name the run's own folder")
        return f"(SELECT file_row_number AS place, {quoted(columns)} FROM {self._file})"

    def tables(self, columns: Sequence[str], where: str = "true", **parameters: Any) -> Iterator[pa.Table]:
        """The rows for which `where` holds, in the order of the file. It may read only these columns."""
        return self.stream(
            f"SELECT {quoted(columns)} FROM {self.source(*columns)} WHERE {where}", **parameters
        )

    def stream(self, query: str, **parameters: Any) -> Iterator[pa.Table]:
        with self._cursor() as cursor:
            for batch in cursor.sql(query, params=parameters).to_arrow_reader(_BATCH_ROWS):
                yield pa.Table.from_batches([batch])

    def records(self, query: str, **parameters: Any) -> list[dict[str, Any]]:
        return [row for table in self.stream(query, **parameters) for row in table.to_pylist()]

    def value(self, query: str, **parameters: Any) -> Any:
        ((value,),) = (row.values() for row in self.records(query, **parameters))
        return value

    def keep(self, query: str, **parameters: Any) -> str:
        """Stores the result of a query for later ones, and returns the name of its table."""
        name = f"kept_{next(self._numbers)}"
        with self._cursor() as cursor:
            cursor.execute(f"CREATE TABLE {name} AS {query}", parameters)
        return name

    def add_to(self, name: str, table: pa.Table) -> None:
        with self._cursor() as cursor:
            cursor.from_arrow(table).insert_into(name)

    def count_cases(
        self, source: str, kinds: Mapping[str, str], by: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """For each value of the columns `by`, how many cases are of each kind.

        A kind is an aggregate over a case's rows, such as `bool_or(failed)`. `source` has the column `key`.
        """
        marks = [f'{condition} AS "{name}"' for name, condition in kinds.items()]
        counts = [f'count(*) FILTER ("{name}") AS "{name}"' for name in kinds]
        cases = f"SELECT {', '.join(['key', *by, *marks])} FROM {source} GROUP BY ALL"
        return self.records(f"SELECT {', '.join([*by, *counts])} FROM ({cases}) GROUP BY ALL")

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        with self._errors(), self._database.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            yield cursor

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except (duckdb.BinderException, duckdb.ParserException):
            raise  # a mistake of ours
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if isinstance(error, duckdb.OutOfMemoryException) or "No space left" in str(error):
                cure = "free some space there, or set TMPDIR"
                raise IncompleteRun(
                    f"{tempfile.gettempdir()} is too small to read {self.path}; {cure}"
                ) from None
            raise damaged(self.path, error) from None
        except RuntimeError as error:
            # That is how DuckDB passes on Ctrl-C.
            raise error.__cause__ if isinstance(error.__cause__, KeyboardInterrupt) else error from None


@contextmanager
def open_rows(parquet: Path) -> Iterator[Rows]:
    """It opens a file that this process has just written, with no audit."""
    with ExitStack() as stack:
        yield Rows(parquet, parquet, stack)


def damaged(path: Path, error: Exception) -> BadInput:
    return BadInput(f"{path} cannot be read ({error}); restore it or start a new run")
