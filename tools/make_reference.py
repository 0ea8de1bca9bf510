"""Fills the generated tables of docs/reference.md from the commands, the keys and the devices."""

import re
from collections import defaultdict
from pathlib import Path

import typer

from sweep.cli.app import app
from sweep.devices.registry import FILE, load_class, named_back_ends, plug_in_of
from sweep.model.keys import KEYS
from sweep.model.kinds import Count, PerAxis

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
PROGRAM = typer.main.get_command(app)


def commands(group=PROGRAM, before="sweep"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{before} {name}")
        else:
            arguments = [one.metavar for one in command.params if one.param_type_name == "argument"]
            yield f"`{' '.join([before, name, *arguments])}`", command.help.partition("\n")[0]


def options():
    for one in PROGRAM.commands["run"].params:
        if one.param_type_name == "option":
            yield f"`{' '.join(filter(None, [', '.join(one.opts), one.metavar]))}`", one.help


def keys():
    for key in KEYS.values():
        kind = key.kind
        default = "required" if key.is_required else f"as `{key.follows}`" if key.follows else None
        values = [f"`{kind.text(word)}`" for word in kind.words if word != key.default]
        if isinstance(kind, Count | PerAxis):
            numbers = "any number" if getattr(kind, "may_be_negative", False) else f"{kind.least} and up"
            values.insert(0, numbers + " for each axis" * isinstance(kind, PerAxis))
        said = "; ".join(filter(None, [", ".join(values), key.help]))
        yield f"`{key.name}`", default or f"`{kind.text(key.default)}`", said


def devices():
    owners = defaultdict(list)
    for name in (*(one for one in named_back_ends() if not plug_in_of(one)), FILE):
        for option in load_class(name, None).options:
            owners[option].append("a device file" if name == FILE else f"`{name}`")
    for option in sorted(owners, key=lambda one: one.name):
        choices = (
            [f"`{one}`" for one in option.choices] + ["a number"] * option.counts + ["any"] * option.names
        )
        yield f"`{option.name}`", ", ".join(owners[option]), ", ".join(choices), option.help


TABLES = {
    "commands": (("Command", "What it does"), commands),
    "options": (("Option", "Meaning"), options),
    "keys": (("Key", "Default", "Values"), keys),
    "devices": (("Option", "Of", "Values", "Meaning"), devices),
}


def table(name):
    head, rows = TABLES[name]
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows())]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def page():
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{table(found[2])}\n\n{found[3]}",
        PAGE.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
