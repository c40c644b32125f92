"""The commands of the README and the tutorial, from a clean environment outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv

import pandas as pd
import pytest

from tests.support import QUICK_FLAGS, ROOT, isolated

SERVE = """set -m; {} > served.txt & server=$!; set +m
trap 'kill -INT $server; wait $server' EXIT
until grep -q curl served.txt; do kill -0 $server; sleep 0.5; done"""


class Machine:
    def __init__(self, folder):
        venv.create(folder / "venv", with_pip=True)
        self.folder, self.environment = folder, {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.environment["PATH"] = os.pathsep.join([str(folder / "venv/bin"), os.environ["PATH"]])

    def run(self, *command, status=0):
        result = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def install(self, *arguments):
        self.run("pip", "install", "--constraint", ROOT / "constraints.txt", *arguments)

    def follow(self, page):
        """A page's blocks in order, less its `make` targets. Each Python block has the imports of those before it."""
        script, imports = ["set -e"], []
        for language, block in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", (ROOT / page).read_text()):
            if language == "python":
                script.append(shlex.join(["python", "-c", "\n".join([*imports, block])]))
                imports += re.findall(r"(?m)^import .*", block)
            for line in block.splitlines() if language == "sh" else []:
                command, _, status = line.partition("# exits with ")
                if line.startswith("pnn serve"):
                    script.append(SERVE.format(line))
                elif not line.startswith(("make ", "source ")):
                    script.append(f"status=0; {command} || status=$?; test $status = {status or 0}")
        return self.run(*isolated("bash", "-c", "\n".join(script)))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "pnn_dist", source / "pnn_dist")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    git = "git init --quiet && git add . && git -c user.name=a -c user.email=a@example.com commit --quiet -m a"
    subprocess.run(git, shell=True, cwd=source, check=True)
    machine = Machine(tmp_path_factory.mktemp("machine"))
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", machine.folder, source], check=True)
    machine.install(*machine.folder.glob("*.whl"))
    machine.source = source
    return machine


@pytest.fixture(scope="module")
def tutorial(machine):
    """It also makes the files that the README names."""
    return machine.follow("docs/tutorial.md")


def test_the_tutorial_finds_the_truth_that_it_simulates(machine, tutorial):
    assert "'points' gives away the outcome" in tutorial and "recency > 6" in tutorial and '"propensity":' in tutorial
    answers = pd.read_csv(machine.folder / "prescriptions.csv")
    assert ((answers.prescribed_segment == "Coupon") == (answers.recency > 6)).mean() > 0.95


def test_the_readme(machine, tutorial):
    assert "Wrote 500 prescriptions" in machine.follow("README.md")
    assert (machine.folder / "served.txt").read_text().startswith("Serving")


def test_a_missing_extra_gives_the_command_that_installs_it_and_then_the_demo_runs(machine):
    machine.run(*shlex.split(machine.run("pnn", "demo", status=2).split("Install it with: ")[1]))
    machine.run(*isolated("pnn", "demo", "groceries"))
    assert json.loads((machine.folder / "runs/groceries/metrics.json").read_text())["evaluated_rows"] > 10_000


def test_an_install_from_a_git_url_fits(machine, tutorial):
    machine.run("pip", "uninstall", "--yes", "pnn-dist")
    machine.install(f"git+file://{machine.source}")
    problem = ["emails.csv", "--treatment", "segment", "--outcome", "spend", "--maximize"]
    assert "is clearly better" in machine.run(*isolated("pnn", "fit", *problem, *QUICK_FLAGS, "--out", "runs/git"))
