"""Run uv on the package index that pip is set to use, which uv alone would ignore.

python tools/uv_as_pip.py pip install ...
"""

import ast
import os
import subprocess
import sys
from pathlib import Path

_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
}


def pips_settings():
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    written = dict(line.split("=", 1) for line in listing.splitlines())
    # Each section overrules the ones before it.
    return {
        name.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for name, value in written.items()
        if name.startswith(section)
    }


def main():
    settings = pips_settings()
    for name in _VARIABLES.keys() & settings.keys():
        separator = "," if name == "find-links" else " "
        os.environ.setdefault(_VARIABLES[name], separator.join(settings[name].split()))
    # pip looks in every index, where uv would stop at the first that has the package's name.
    os.environ.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    offline = ["--no-index"] * (settings.get("no-index", "").lower() in ("1", "true", "yes", "on"))
    uv = Path(sys.executable).with_name("uv")
    os.execv(uv, [uv, *sys.argv[1:], *offline])


if __name__ == "__main__":
    main()
