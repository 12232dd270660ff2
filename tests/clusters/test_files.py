"""The files in clusters/ are valid and safe by default."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
import ray
import typer
import yaml

from rayx.cli import app

ROOT = Path(__file__).parents[2]
JOB = yaml.safe_load((ROOT / "clusters" / "kuberay.yaml").read_text())


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_launcher_files(cloud):
    config = yaml.safe_load((ROOT / "clusters" / f"{cloud}.yaml").read_text())
    schema = Path(ray.__file__).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(config, json.loads(schema.read_text()))
    assert config["auth_mode"] == "token" and config["idle_timeout_minutes"] <= 10
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][0]
    assert config["available_node_types"]["gpu"]["min_workers"] == 0


def test_the_rayjob_is_safe_and_its_pods_and_command_are_valid():
    import kubernetes_validate

    spec, cluster = JOB["spec"], JOB["spec"]["rayClusterSpec"]
    assert spec["shutdownAfterJobFinishes"] and cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        kubernetes_validate.validate(
            {"apiVersion": "v1", "kind": "Pod", **group["template"]}, "1.32", strict=True
        )
    _, name, *flags = shlex.split(spec["entrypoint"])
    assert (
        typer.main.get_command(app)
        .commands[name]
        .make_context(name, flags)
        .params["resume_if_exists"]
    )


@pytest.mark.skipif(
    "KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD does not name ray.io_rayjobs.yaml"
)
def test_the_rayjob_fits_kuberays_own_schema():
    versions = yaml.safe_load(Path(os.environ["KUBERAY_CRD"]).read_text())["spec"]["versions"]
    (schema,) = (
        version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1"
    )
    jsonschema.validate(JOB, schema)
    assert JOB["spec"].keys() <= schema["properties"]["spec"]["properties"].keys()


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_scripts_pass_shellcheck():
    scripts = [
        *ROOT.glob("clusters/**/*.s[hb]*"),
        *ROOT.glob("tests/clusters/*.sh"),
        ROOT / ".ci" / "run",
    ]
    done = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert len(scripts) == 5 and done.returncode == 0, done.stdout
