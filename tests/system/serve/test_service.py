"""A real model, behind llama.cpp, started by our boot under real cloud-init and systemd."""

import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest

from gpuyard import Cluster, files, keys
from gpuyard.cluster.hosts import hang_up
from gpuyard.graph import Ref, Template
from gpuyard.node.userdata import user_data
from gpuyard.planning.outputs import OUTPUT_NAME, Outputs
from tests.serving.helpers import SECRETS, spec
from tests.support import compiled
from tests.system.boot.container import Container, run
from tests.system.serve.prepare import FOLDER

KEY = "the key's $value"
COMMAND = """
export LLAMA_API_KEY=$GPUYARD_API_KEY
exec /opt/llama/bin/llama-server --model /opt/model/model.gguf --alias "$GPUYARD_MODEL_NAME" \
    --host 0.0.0.0 --port "$GPUYARD_PORT" --ctx-size 512 --threads 1 --parallel 1
"""
UNTIL_HEALTHY = "until curl -fs 127.0.0.1:8000/health; do sleep 0.5; done"


def resolved(value, address):
    """Outputs as an engine would give them, if everything unknown were this address."""
    match value:
        case Ref():
            return address
        case Template(parts):
            return "".join(resolved(part, address) for part in parts)
        case dict():
            return {key: resolved(item, address) for key, item in value.items()}
        case list():
            return [resolved(item, address) for item in value]
    return value


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Container(tmp_path_factory.mktemp("node")) as node:
        run("ip", "-n", node.name, "link", "set", "lo", "up")
        access = {"via": "direct", "user": node.user, "ssh_key": node.public_key}
        serve = {"model": str(FOLDER / "model"), "name": "smol", "command": COMMAND}
        serve["api_key"] = SECRETS["aws"].format("key")
        result = compiled(
            spec("aws", serve, {"access": access}, machine="m7i.large", group="static")
        )
        answer = shlex.quote(json.dumps({"SecretString": KEY}))
        node.put("/usr/local/bin/aws", f"#!/bin/sh\nprintf %s {answer}\n", 0o755)
        for tool in ("rsync", "pip"):  # else each boot tries for a minute to install them
            node.put(f"/usr/local/bin/{tool}", "#!/bin/sh\nexit 1\n", 0o755)
        node.put("/etc/systemd/system/gpuyard-serve.service.d/t.conf", "[Service]\nRestartSec=1\n")
        target = node.folder / "upper/opt"
        target.mkdir()
        copy = ["cp", "-af", FOLDER / "llama", FOLDER / "model", target]
        if subprocess.run([*copy, "--link"], check=False).returncode:
            subprocess.run(copy, check=True)
        node.boot(user_data(result.cloud.boot(result.blueprint, result.blueprint.pools["llm"])))
        status = node.wait()
        assert status["state"] == "ready", status["log"]
        yield node, result


@contextmanager
def tunnel(node, result):
    """What `gpuyard endpoint --tunnel` prints, for as long as it runs."""
    store, record = Cluster("chat", sandbox=False).store, result.blueprint.record
    files.write_json(files.private_folder(store.folder) / "record.json", record.to_json())
    outputs = resolved(result.graph().outputs[OUTPUT_NAME], node.address)
    store.save_outputs(Outputs.from_json(outputs, "the graph"))
    keys.keep(record.id, node.key.read_text())
    command = [sys.executable, Path(__file__).with_name("one_node.py"), node.address]
    command += ["endpoint", "chat", "--tunnel", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            text = ""
            while (line := process.stdout.readline()) not in ("}\n", ""):
                text += line
            yield json.loads(text + line)
        finally:
            process.terminate()
            code = process.wait(30)
            hang_up(Cluster("chat", sandbox=False)._workspace)
    assert code == 0


def client(url, key=KEY):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key=key, http_client=http, max_retries=0, timeout=120)


def capital(url, key=KEY):
    question = {"role": "user", "content": "What is the capital of France?"}
    answer = client(url, key).chat.completions.create(
        model="smol", messages=[question], max_tokens=12, temperature=0
    )
    return answer.choices[0].message.content


def test_the_openai_client_and_the_printed_curl_get_completions_through_the_tunnel(served):
    with tunnel(*served) as endpoint:
        assert endpoint["url"].startswith("http://127.0.0.1:")
        assert "Paris" in capital(endpoint["url"])
        with pytest.raises(openai.AuthenticationError):
            capital(endpoint["url"], "another key")
        env = {"PATH": os.environ["PATH"], "API_KEY": KEY}
        answer = subprocess.check_output(["sh", "-c", endpoint["curl"] + " -s"], env=env)
        assert json.loads(answer)["choices"][0]["text"]
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", client(endpoint["url"]).base_url.port)) != 0


def test_the_service_comes_back_after_being_killed(served):
    node, _ = served
    pid = node.ssh("systemctl show -P MainPID gpuyard-serve").strip()
    assert node.ssh(f"ps -o user=,comm= -p {pid}").split() == [node.user, "llama-server"]
    assert "$value" not in node.ssh("ps -eww -o args; sudo cat /var/log/gpuyard-boot.log")
    node.ssh(f"kill -KILL {pid}")
    node.ssh(f"while [ -e /proc/{pid} ]; do sleep 0.1; done; {UNTIL_HEALTHY}")
    assert node.ssh("systemctl show -P MainPID gpuyard-serve").strip() not in (pid, "0")
    with tunnel(*served) as endpoint:
        assert "Paris" in capital(endpoint["url"])


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("/LLAMA_API_KEY/d", "answers without the API key"),
        ('2i echo "no weights for $GPUYARD_API_KEY"; exit 1', "no weights for ***"),
    ],
)
def test_a_server_that_is_open_or_keeps_ending_fails_the_boot(served, edit, expected):
    node, _ = served
    node.ssh(f"sudo sed -i.good {shlex.quote(edit)} /etc/gpuyard/serve")
    try:
        node.ssh("sudo rm /run/gpuyard/status.json; sudo systemctl restart gpuyard-boot")
        status = node.wait()
        assert (status["state"], status["step"]) == ("failed", "model server")
        assert expected in status["log"]
        assert "ok" not in node.ssh("curl -s 127.0.0.1:8000/health", check=False)
    finally:
        node.ssh("sudo mv /etc/gpuyard/serve.good /etc/gpuyard/serve")
        node.ssh(f"sudo systemctl restart gpuyard-serve; {UNTIL_HEALTHY}")
