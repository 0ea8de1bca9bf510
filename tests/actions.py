"""Plays a workflow's jobs here: its `run` steps as they are, with folders for the cache and the artifacts."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import environment


class _Context(dict):
    """As in GitHub's expressions, what is not set is empty."""

    def __getattr__(self, name):
        value = self.get(name.replace("_", "-"), self.get(name, ""))
        return _Context(value) if isinstance(value, dict) else value


def _evaluate(text, contexts):
    python = text.replace("&&", " and ").replace("||", " or ").replace("!cancelled()", "True")
    python = python.replace("job-total", "job_total")
    return eval(python, {name: _Context(value) for name, value in contexts.items()})


def _expand(text, contexts):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(_evaluate(match[1].strip(), contexts)), str(text))


@dataclass
class Night:
    results: dict = field(default_factory=dict)
    failed_steps: list = field(default_factory=list)
    summary: str = ""
    log: str = ""


@dataclass
class Actions:
    workflow: dict
    root: Path
    nights: int = 0

    def play(self, variables=None, inputs=None, gpu_is_online=True):
        self.nights += 1
        self._answer_as_gh("in_progress" if gpu_is_online else "queued")
        night = Night()
        github = {"run_id": self.nights, "run_number": self.nights, "run_attempt": 1}
        contexts = {"github": github, "vars": variables or {}, "inputs": inputs or {}, "needs": night.results}
        contexts["env"] = self.workflow["env"]
        for name, job in self.workflow["jobs"].items():
            if _expand(job.get("if", True), contexts) == "False":
                night.results[name] = {"result": "skipped"}
                continue
            strategy, passed = job.get("strategy", {}), []
            matrix = strategy.get("matrix", {})
            entries = matrix.get("include") or [{"shard": shard} for shard in matrix.get("shard", [0])]
            for number, entry in enumerate(entries):
                if all(passed) or not strategy["fail-fast"]:
                    assert gpu_is_online or "gpu" not in entry.get("runner", ()), "it would wait for a day"
                    own = {"matrix": entry, "strategy": {"job-total": len(entries)}}
                    passed.append(self._job(job, f"{name}-{number}", night, contexts | own))
            night.results[name] = {"result": "success" if all(passed) else "failure"}
        return night

    def _answer_as_gh(self, status):
        (gh := self.root / "gh").write_text(f"#!/bin/sh\necho {status}\n")
        gh.chmod(0o755)

    def artifact(self, name):
        return self.root / f"artifacts-{self.nights}" / name

    def _job(self, job, name, night, contexts):
        folder, passed = self.root / f"night-{self.nights}" / name, True
        folder.mkdir(parents=True)
        contexts["steps"] = outcomes = {}
        for step in job["steps"]:
            outcome = "skipped"
            if _expand(step.get("if", passed), contexts) != "False":
                done = self._step(step, folder, night, contexts)
                outcome, passed = "success" if done else "failure", passed and done
                night.failed_steps += [step["name"]] if not done else []
            outcomes[step.get("id")] = {"outcome": outcome}
        return passed

    def _step(self, step, folder, night, contexts):
        if "uses" in step:
            given = {key: _expand(value, contexts) for key, value in step.get("with", {}).items()}
            self._action(step["uses"].partition("@")[0], given, folder)
            return True
        summary = self.root / "summary.md"
        summary.write_text("")
        variables = {
            name: _expand(value, contexts)
            for name, value in (self.workflow["env"] | step.get("env", {})).items()
        }
        path = os.pathsep.join([str(self.root), str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=folder,
            env=environment(**variables, PATH=path, GITHUB_STEP_SUMMARY=str(summary)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        night.summary += summary.read_text()
        night.log += done.stdout
        return done.returncode == 0

    def _action(self, name, given, folder):
        cache, here = self.root / "cache", folder / given.get("path", ".")
        if name == "actions/cache/save":
            shutil.copytree(here, cache / given["key"])
        elif name == "actions/cache/restore":
            for newest in sorted(cache.glob(given["restore-keys"] + "*"))[-1:]:
                shutil.copytree(newest, here)
        elif name == "actions/upload-artifact" and here.is_dir():
            shutil.copytree(here, self.artifact(given["name"]))
        elif name == "actions/upload-artifact":
            self.artifact(given["name"]).mkdir(parents=True)
            shutil.copy(here, self.artifact(given["name"]))
        elif name == "actions/download-artifact":
            for artifact in self.artifact("").glob(given.get("name") or given["pattern"]):
                shutil.copytree(artifact, here, dirs_exist_ok=True)
        else:
            assert name in ("actions/checkout", "./.github/actions/install")
