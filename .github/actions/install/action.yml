name: Install sweep
description: Build .venv at the pinned versions, and put it on the PATH.
inputs:
  devices:
    description: Install only what these devices need. By default, what development needs.
    default: ""
  gpu:
    description: Take PyTorch's CUDA build, which is too large for a hosted runner's disk and for the cache.
    default: "false"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      id: python
      with:
        python-version: "3.11"
    - id: wanted
      shell: bash
      env:
        DEVICES: ${{ inputs.devices }}
      run: echo "hash=$(echo "$DEVICES" | cat - Makefile pyproject.toml constraints.txt | sha256sum | cut -c-16)" >> "$GITHUB_OUTPUT"
    - uses: actions/cache@v5
      id: cache
      if: ${{ inputs.gpu != 'true' }}
      with:
        path: .venv
        key: venv-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ steps.wanted.outputs.hash }}
    - if: ${{ steps.cache.outputs.cache-hit != 'true' }}
      shell: bash
      env:
        DEVICES: ${{ inputs.devices }}
        GPU: ${{ inputs.gpu }}
      run: |
        test "$GPU" = true || export UV_TORCH_BACKEND=cpu UV_NO_CACHE=1
        make install UV=1 DEVICES="$DEVICES"
    - shell: bash
      # The checkout is newer than what the cache brings back, so make would install it all again.
      run: |
        touch .venv/.ready-*
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
