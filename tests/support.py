"""Simulated logs with known truth, and the Ray-free steps that lead from a frame to cases."""

import io
import ipaddress
import os
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from scipy.special import expit, softmax

from pnn_dist.data import files
from pnn_dist.data.checks.roles import schema_of
from pnn_dist.data.columns import typed
from pnn_dist.data.problem import complete, survey
from pnn_dist.embed.fitting import fit_encoding
from pnn_dist.spec import make_spec

ROOT = Path(__file__).parents[1]
PNN = [sys.executable, "-m", "pnn_dist"]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ARMS = {"treatment": "arm", "outcome": "y", "maximize": True}
QUICK = {"rewards": {"chains": 1, "folds": 2}, "search": {"trials": 1, "steps": 150}, "tree": {"depth": 3}}
QUICK_FLAGS = [f"--set={section}.{key}={value}" for section, keys in QUICK.items() for key, value in keys.items()]


def features(rows, rng):
    return pd.DataFrame(
        {
            "a": rng.normal(size=rows),
            "b": rng.uniform(0, 100, rows).round(1),
            "region": rng.choice(["north", "south", "east"], rows),
            "member": rng.random(rows) < 0.4,
        }
    )


def arms_log(rows=2000, seed=0, *, arms=2, binary=False, effect=1.0, confounding=0.7):
    """A confounded log, and each row's true mean outcome under each arm."""
    rng = np.random.default_rng(seed)
    log = features(rows, rng)
    shapes = [0 * log.a, (log.b - 50) / 29, np.where(log.region == "north", 1.4, -0.7), -log.a]
    truth = log.a.to_numpy()[:, None] + effect * np.column_stack(shapes[:arms])
    truth = expit(1.5 * truth) if binary else truth
    arm = rng.multinomial(1, softmax(np.outer(confounding * log.a, np.linspace(-0.5, 0.5, arms)), axis=1)).argmax(1)
    mean = truth[np.arange(rows), arm]
    return log.assign(arm=arm, y=rng.binomial(1, mean) if binary else rng.normal(mean)), truth


def doses_log(grids, rows=2500, seed=0, *, on_grid=False):
    """The outcome falls with the squared distance from an ideal that one feature sets for each dose."""
    rng = np.random.default_rng(seed)
    log = features(rows, rng)
    options = pd.DataFrame(product(*grids.values()), columns=list(grids))
    truth, y = log.a.to_numpy()[:, None], log.a + rng.normal(0, 0.5, rows)
    for (name, grid), place in zip(grids.items(), [log.b / 100, 0.1 + 0.8 * log.member]):
        span = grid[-1] - grid[0]
        ideal = (grid[0] + span * place).to_numpy()
        log[name] = rng.choice(grid, rows) if on_grid else rng.uniform(grid[0], grid[-1], rows)
        y -= 4 * ((log[name] - ideal) / span) ** 2
        truth = truth - 4 * ((options[name].to_numpy() - ideal[:, None]) / span) ** 2
    return log.assign(y=y), truth


def scans(count, seed):
    """Discs and crosses of any size and shade."""
    rng, images = np.random.default_rng(seed), []
    for at in range(count):
        image = Image.new("L", (64, 64))
        (low, high) = rng.integers([4, 44], [20, 60]).tolist()
        shade = int(rng.integers(120, 255))
        draw = ImageDraw.Draw(image)
        if at % 2:
            draw.ellipse([low, low, high, high], shade)
        else:
            draw.line([low, low, high, high], shade, 5)
            draw.line([low, high, high, low], shade, 5)
        image.save(file := io.BytesIO(), "PNG")
        images.append(file.getvalue())
    return images


def chosen(bundle, frame, **options):
    """The place of each row's prescription among the bundle's options."""
    treatments = pd.DataFrame(bundle.card.options.treatments).add_prefix("prescribed_")
    answers = bundle.prescribe(frame, **options)[treatments.columns]
    return answers.merge(treatments.reset_index(), how="left")["index"].to_numpy()


def regret(option, truth):
    best = truth.max(1).mean()
    return (best - truth[np.arange(len(truth)), option].mean()) / (best - truth.mean(0).max())


def surveyed(table, **settings):
    spec = make_spec(ARMS | settings)
    table = files.from_frame(table) if isinstance(table, pd.DataFrame) else table
    schema = schema_of(table, spec)
    table = typed(table, schema.columns)
    return survey(table, spec, schema), complete(table, spec)


def prepared(frame, **settings):
    problem, table = surveyed(frame, **settings)
    encoding = fit_encoding(table, problem, {})
    return problem, encoding, problem.cases(table, encoding.codes(table))


def pnn(*arguments, **options):
    return subprocess.run([*PNN, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def require(*programs):
    """Skip without these programs, except in CI, which must have them."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {missing}")


def isolated(*command):
    """The command in a network namespace with nothing but loopback."""
    require("unshare", "ip")
    unshare = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs network namespaces")
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "isolated", *map(str, command)]


def traced(trace, *command):
    require("strace")
    return isolated(
        "strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-o", trace, *command
    )


def assert_only_loopback(trace):
    found = [
        ipaddress.ip_address(text)
        for text in set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()))
    ]
    assert found and all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in found), found
