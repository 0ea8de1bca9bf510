"""JUnit XML: a suite for each device, and in it a test for each op, dtype and tensor.

So the file stays small, and a test keeps its name from night to night, which CI servers follow it by.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from sweep.model.text import counted, one_line, printable, shorten
from sweep.model.verdict import Status
from sweep.report.commands import WIDTH, example_lines
from sweep.report.overview import EXAMPLES, Group, Overview
from sweep.store.manifest import Manifest

# Beside the control characters, XML forbids these two.
_NOT_XML = re.compile("[\ufffe\uffff]")


def junit_xml(overview: Overview) -> str:
    results, root = overview.results, Element("testsuites", name="sweep")
    tests: dict[str, dict[str, list[Group]]] = {label: defaultdict(list) for label in results.labels}
    for group in overview.groups:
        tests[group.kind.device][f"{group.kind.op} {group.kind.dtype} {group.kind.tensor}"].append(group)
    for label, named in tests.items():
        suite = SubElement(root, "testsuite", name=label)
        for name in sorted(named):
            # CI servers take what comes before the last dot for a package.
            test = SubElement(suite, "testcase", classname=f"sweep.{label.replace('.', '_')}", name=name)
            _describe(test, named[name], results.manifest)
    test = SubElement(
        SubElement(root, "testsuite", name="run"), "testcase", classname="sweep.run", name="complete"
    )
    if problems := "; ".join(results.problems):
        SubElement(
            test, "error", type="incomplete", message=shorten(one_line(problems), WIDTH)
        ).text = problems
    elif not results.manifest:
        SubElement(test, "skipped", message="a bare file cannot tell whether its run is complete")
    for suite in (*root, root):
        counts = {"tests": "testcase", "failures": "failure", "errors": "error"}
        counts |= {} if suite is root else {"skipped": "skipped"}
        suite.attrib |= {name: str(len(suite.findall(f".//{tag}"))) for name, tag in counts.items()}
    ElementTree.indent(root)
    text = printable(ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{_NOT_XML.sub("?", text)}\n'


def _describe(test: Element, groups: Sequence[Group], manifest: Manifest | None) -> None:
    verdicts: Counter[str] = Counter()
    for group in groups:
        verdicts[group.kind.status + (" (known)" if group.kind.known else "")] += group.rows
    if failing := sorted((group for group in groups if group.kind.failed), key=lambda group: -group.rows):
        cases = sum(group.rows for group in failing)
        rows = [row for group in failing for row in group.examples[: max(1, EXAMPLES // len(failing))]]
        message = f"{cases:,} of {counted(verdicts.total(), 'case')} failed, such as {rows[0]['case']}"
        lines = [line[2:] for row in rows for line in example_lines(row, manifest)]
        if cases > len(rows):
            lines.append(f"and {cases - len(rows):,} more; `sweep show RUN --where failed` lists them")
        SubElement(test, "failure", type=failing[0].kind.status, message=message).text = "\n".join(lines)
    elif all(group.kind.known or group.kind.status == Status.UNSUPPORTED for group in groups):
        SubElement(test, "skipped", message=shorten(one_line(groups[0].examples[0]["message"]), WIDTH))
    SubElement(test, "system-out").text = ", ".join(f"{n:,} {name}" for name, n in verdicts.most_common())
