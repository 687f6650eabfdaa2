"""No container is run here, but what the examples ask of the product can be held against it."""

import json
import re
from pathlib import Path

import yaml

from materializer import Config, Materializer
from materializer.cli.run_commands import run

ROOT = Path(__file__).parent.parent.parent


async def test_the_examples_have_valid_files_and_arguments(tmp_path, monkeypatch):
    files, deployment, _ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    for name, text in files["data"].items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv(container["env"][0]["name"], "secret")
    config = Config.load(tmp_path / "materializer.toml")
    assert (config.warnings, config.connection.password) == ((), "secret")
    assert list((await Materializer(config).parse()).handlers) == ["default"]

    image = (ROOT / "Dockerfile").read_text()
    assert f"\nWORKDIR {container['volumeMounts'][0]['mountPath']}\n" in image
    default = json.loads(re.search(r"^CMD (.*)", image, re.MULTILINE)[1])
    for name, *arguments in (default, container["args"]):
        options = run.make_context(name, arguments).params
        assert name == "run" and options["cluster"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"metrics": config.metrics.port, "health": int(options["health"].rpartition(":")[2])}
