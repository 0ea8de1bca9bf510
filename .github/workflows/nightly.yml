# docs/nightly.md explains it. tests/test_workflow.py plays these very steps.
name: nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Take this night as the last good one, whatever regressed
        type: boolean
        default: false

permissions:
  contents: read

# Each night starts from the state that the one before left.
concurrency:
  group: nightly-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  CONFIG: nightly
  NEW_CASES: 2000
  # The share of its tensors, in percent, that each device must really check.
  REQUIRE_CHECKED: 90
  HOSTED_DEVICES: cpu,cpu,isa=avx2,cpu,isa=sse41,xla
  GPU_DEVICES: cuda
  GPU_WAIT_MINUTES: 30

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
        with:
          devices: ${{ env.HOSTED_DEVICES }}
      - uses: actions/cache/restore@v5
        with:
          path: state
          key: sweep-state-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: sweep-state-
      - name: Choose the new cases, and add those carried forward
        env:
          SEED: ${{ github.run_number }}
        run: sweep night cases "$CONFIG" --state state --sample "$NEW_CASES" --sample-seed "$SEED" > extra.txt
      - uses: actions/upload-artifact@v6
        with:
          name: extra-cases
          path: extra.txt
          overwrite: true

  hosted:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
        with:
          devices: ${{ env.HOSTED_DEVICES }}
      - uses: actions/download-artifact@v7
        with:
          name: extra-cases
      - name: Run a shard
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
        # Whether a failure is new is for the diff to say.
        run: >
          sweep run "$CONFIG" --also extra.txt -d "$HOSTED_DEVICES" --shard "$SHARD/$SHARDS"
          --require-checked "$REQUIRE_CHECKED" --out "parts/hosted-$SHARD" || test $? -eq 1
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: part-hosted-${{ matrix.shard }}
          path: parts
          retention-days: 3
          overwrite: true

  # GitHub would keep a job waiting for an offline runner for a day. When the watcher fails, fail-fast cancels it.
  cuda:
    name: cuda (${{ matrix.role }})
    needs: plan
    if: ${{ vars.SWEEP_CUDA == 'true' }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      actions: read
      contents: read
    strategy:
      fail-fast: true
      matrix:
        include:
          - role: watch
            runner: ubuntu-latest
          - role: run
            runner: [self-hosted, linux, gpu]
    steps:
      - name: Wait for a runner to take the GPU job
        if: ${{ matrix.role == 'watch' }}
        env:
          GH_TOKEN: ${{ github.token }}
          JOBS: repos/${{ github.repository }}/actions/runs/${{ github.run_id }}/jobs
          STATUS: .jobs[] | select(.name == "cuda (run)") | .status
        run: |
          until gh api "$JOBS" --jq "$STATUS" | grep -E '^(in_progress|completed)$'; do
            if ((SECONDS >= 60 * GPU_WAIT_MINUTES)); then
              echo "::error::No runner took the GPU job within $GPU_WAIT_MINUTES minutes; bring it online."
              exit 1
            fi
            sleep 30
          done
      - uses: actions/checkout@v5
        if: ${{ matrix.role == 'run' }}
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
        if: ${{ matrix.role == 'run' }}
        with:
          devices: ${{ env.GPU_DEVICES }}
          gpu: true
      - uses: actions/download-artifact@v7
        if: ${{ matrix.role == 'run' }}
        with:
          name: extra-cases
      - name: Run every case
        if: ${{ matrix.role == 'run' }}
        run: >
          sweep run "$CONFIG" --also extra.txt -d "$GPU_DEVICES"
          --require-checked "$REQUIRE_CHECKED" --out parts/gpu || test $? -eq 1
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && matrix.role == 'run' }}
        with:
          name: part-gpu
          path: parts
          retention-days: 3
          overwrite: true

  verdict:
    needs: [plan, hosted, cuda]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/install
        with:
          devices: ${{ env.HOSTED_DEVICES }}
      - uses: actions/cache/restore@v5
        with:
          path: state
          key: sweep-state-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: sweep-state-
      - uses: actions/download-artifact@v7
        with:
          pattern: part-*
          path: parts
          merge-multiple: true
      - name: Merge
        id: merge
        env:
          ON_GPU: ${{ vars.SWEEP_CUDA == 'true' && env.GPU_DEVICES || '' }}
        # Hosted runners have several kinds of processor. The diff fails a night that lacks a shard or a device.
        run: >
          sweep merge parts/* --out tonight --mixed-hardware --expect "$HOSTED_DEVICES" --expect "$ON_GPU"
          || case $? in 1 | 3) ;; *) exit 2 ;; esac
      - name: Judge, keep, explain and report the night
        env:
          ACCEPT: ${{ inputs.accept && 'yes' || '' }}
        # A device that cannot run here is explained from its rows.
        run: sweep night finish tonight --state state --markdown "$GITHUB_STEP_SUMMARY" ${ACCEPT:+--accept}
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.merge.outcome == 'success' }}
        with:
          path: state
          key: sweep-state-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Put the reports beside the rows
        if: ${{ !cancelled() && steps.merge.outcome == 'success' }}
        run: cp state/report.html state/junit.xml tonight
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && steps.merge.outcome == 'success' }}
        with:
          name: night
          path: tonight
          overwrite: true
