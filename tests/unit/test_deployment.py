"""The files for a cloud, as far as they can be checked without one. tests/cluster runs the jobs and the server."""

import os
import re
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import fillout_defaults, validate_config
from ray.serve.schema import ServeDeploySchema

from pnn_dist import InputError
from pnn_dist.serving.settings import Serving
from pnn_dist.spec.jobs import command_line
from pnn_dist.storage.config import read_config
from tests.support import ROOT

KUBERAY = ["cluster/kuberay.yaml", "jobs/rayjob.yaml", "serve/rayservice.yaml"]


def rendered(name):
    """With each placeholder that Terraform knows as its own name."""
    known = re.findall(r"(?m)^    (\w+) += ", (ROOT / "infra/terraform/outputs.tf").read_text())
    return yaml.safe_load(re.sub(r"\$\{(\w+)\}", lambda found: known[known.index(found[1])], (ROOT / name).read_text()))


def clusters():
    return [rendered("cluster/kuberay.yaml")["spec"], rendered("serve/rayservice.yaml")["spec"]["rayClusterConfig"]]


def test_the_launcher_file_fits_rays_schema_and_installs_nothing_over_the_image():
    config = fillout_defaults(rendered("cluster/aws.yaml"))
    validate_config(config)
    assert not config["setup_commands"] + config["head_setup_commands"] + config["worker_setup_commands"]
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    spot = {
        name for name, node in config["available_node_types"].items() if "InstanceMarketOptions" in node["node_config"]
    }
    assert spot == {"cpu", "gpu"}


def test_the_serve_config_fits_rays_schema_and_ours_and_the_rayservice_holds_the_same():
    config = rendered("serve/config.yaml")
    assert not config.keys() - ServeDeploySchema.model_fields.keys()
    assert not Serving(**ServeDeploySchema(**config).applications[0].args).behind_gateway
    assert yaml.safe_load(rendered("serve/rayservice.yaml")["spec"]["serveConfigV2"]) == config


def test_every_cluster_has_a_token_a_private_head_and_gpus_only_with_the_cuda_image():
    for cluster in clusters():
        assert cluster["authOptions"] == {"mode": "token"} and cluster["enableInTreeAutoscaling"]
        assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
        for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
            (container,) = group["template"]["spec"]["containers"]
            assert container["image"] == (
                "cuda_image" if "nvidia.com/gpu" in container["resources"]["limits"] else "cpu_image"
            )


def test_versions_of_ray_and_python_agree_everywhere():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (wanted,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "ray")
    pinned = re.search(r"(?m)^ray==(.+)", (ROOT / "constraints.txt").read_text())[1]
    assert {pinned, ray.__version__} == {cluster["rayVersion"] for cluster in clusters()} and pinned in wanted.specifier
    dockerfile = (ROOT / "infra/Dockerfile").read_text()
    (python,) = re.findall(r"FROM python:([\d.]+)", dockerfile)
    assert "PIP_CONSTRAINT=/opt/constraints.txt" in dockerfile and project["requires-python"] == f">={python}"
    assert not os.environ.get("CI") or python == "{}.{}".format(*sys.version_info)
    assert f'default     = "{project["version"]}"' in (ROOT / "infra/terraform/main.tf").read_text()


def closed(schema):
    """With unknown fields refused, as Kubernetes does."""
    if not isinstance(schema, dict):
        return schema
    shut = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return shut | {key: closed(value) for key, value in schema.items()}


@pytest.mark.skipif("KUBERAY_CRDS" not in os.environ, reason="needs KubeRay's CRDs: see docs/deploy.md")
@pytest.mark.parametrize("name", KUBERAY)
def test_the_kubernetes_files_fit_kuberays_crds(name):
    manifest = rendered(name)
    crd = yaml.safe_load(Path(os.environ["KUBERAY_CRDS"], f"ray.io_{manifest['kind'].lower()}s.yaml").read_text())
    (schema,) = (v["schema"] for v in crd["spec"]["versions"] if f"ray.io/{v['name']}" == manifest["apiVersion"])
    jsonschema.validate(manifest, closed(schema["openAPIV3Schema"]))


def test_every_job_spec_is_valid_and_a_misspelt_one_is_refused_before_it_is_submitted():
    commands = defaultdict(list)
    for path in set(ROOT.glob("jobs/*.yaml")) - {ROOT / "jobs/rayjob.yaml"}:
        commands[command_line(settings := read_config(path))[0]].append(path)
        with pytest.raises(InputError, match="no setting 'otu'"):
            command_line(settings | {"otu": "x"})
    assert {name: len(paths) for name, paths in commands.items()} == {"fit": 6, "embed": 1}
