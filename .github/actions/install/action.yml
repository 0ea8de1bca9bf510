name: Install sweep
description: Build .venv at the pinned versions, and put it on the PATH.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - shell: bash
      run: |
        make install UV=1
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
