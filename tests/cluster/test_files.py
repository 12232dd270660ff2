"""The files in clusters/ are valid and safe by default."""

import json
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
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][1]
    assert (
        config["head_start_ray_commands"][0] == config["worker_start_ray_commands"][0] == "ray stop"
    )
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
    given = typer.main.get_command(app).commands[name].make_context(name, flags).params
    assert given["resume_if_exists"] and given["weights"] and given["gpus_per_evaluator"]


def closed(schema):
    """Kubernetes drops a field that it does not know, where JSON Schema would let it pass."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | {"additionalProperties": False} if "properties" in schema else inner


def test_the_rayjob_fits_kuberays_own_schema(outside_data):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The file is large.
    definition = yaml.load((outside_data / "clusters" / "rayjob-crd.yaml").read_text(), loader)
    (version,) = (each for each in definition["spec"]["versions"] if each["name"] == "v1")
    validate = jsonschema.Draft202012Validator(
        closed(version["schema"]["openAPIV3Schema"])
    ).validate
    validate(JOB)
    with pytest.raises(jsonschema.ValidationError):
        validate(JOB | {"spec": JOB["spec"] | {"backofLimit": 3}})


def test_the_image_has_what_the_launcher_and_gpu_nodes_need():
    words = (ROOT / "clusters" / "Dockerfile").read_text().split()
    needed = {"openssh-client", "rsync", "HOME=/home/ray", "NVIDIA_VISIBLE_DEVICES=all"}
    assert needed | {"LD_LIBRARY_PATH=/usr/local/nvidia/lib64"} <= set(words)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_scripts_pass_shellcheck():
    scripts = [
        *ROOT.glob("clusters/**/*.s[hb]*"),
        *ROOT.glob("tests/**/*.sh"),
        ROOT / ".ci" / "run",
    ]
    done = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert len(scripts) >= 6 and done.returncode == 0, done.stdout
