"""Real vLLM on the CPU, started by our service in a container, in an autoscaled pool.

The image is Debian, with vLLM's folder mounted. The tests share one cluster, and run in order.
"""

import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import openai
import pytest

import gpuyard
from tests.system.real_vllm.prepare import FOLDER
from tests.system.rig import Rig, eventually

pytestmark = pytest.mark.extra

KEY = "the key's $value"
ENV = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "all",
    "VLLM_HOST_IP": "127.0.0.1",
}
METRICS = {"aws": "RequestQueue", "gcp": "request_queue"}


@pytest.fixture(scope="module", params=METRICS)
def lab(request, tmp_path_factory):
    assert (FOLDER / "built").exists(), "vLLM is not built: run `make test-extra`"
    with Rig(tmp_path_factory.mktemp("rig"), request.param, registry=True) as rig:
        rig.env["GPUYARD_SANDBOX_FOLDERS"] = str(FOLDER)
        serve = {"model": str(FOLDER / "model"), "name": "smol", "dtype": "float32"}
        serve |= {"args": "--enforce-eager --max-num-seqs=2", "context": 8192}
        serve["api_key"] = rig.secret("key", KEY)
        env = FOLDER / "env"
        container = {
            "image": rig.registry.publish("registry.example.com/vllm-cpu:1"),
            "args": [f"--volume={env}:{env}:ro", f"--env=PATH={env}/bin:/usr/bin:/bin"],
        }
        top = {"access": {"via": "direct", "ssh_from": "10.0.0.0/8"}}
        nodes = {"min": 1, "max": 2}
        rig.up(rig.spec(top=top, nodes=nodes, serve=serve, env=ENV, container=container))
        yield rig


@pytest.fixture
def port(lab):
    """The emulated balancers pass no traffic, so this leads to the node."""
    with lab.in_process(), gpuyard.Cluster("lab").forward(["0:8000"]) as forward:
        yield forward.ports[0].local


def chat(port, question, key=KEY, **more):
    http = openai.DefaultHttpxClient(trust_env=False)
    url = f"http://127.0.0.1:{port}/v1"
    client = openai.OpenAI(base_url=url, api_key=key, http_client=http, max_retries=0, timeout=300)
    return client.chat.completions.create(
        model="smol",
        messages=[{"role": "user", "content": question}],
        temperature=0,
        stream=True,
        **more,
    )


def published(lab):
    return lab.cloud.metric_values(METRICS[lab.cloud_name])


def test_the_boot_has_had_an_answer_and_published_an_empty_queue(lab):
    [node] = lab.cloud.nodes()
    assert "/v1/completions answered 200" in lab.on(node, "cat /var/log/gpuyard-boot.log")
    assert published(lab) == {0}
    assert lab.json("plan", "lab")["empty"]


def test_the_openai_client_streams(port):
    stream = chat(port, "What is the capital of France?", max_tokens=12)
    parts = [chunk.choices[0].delta.content for chunk in stream]
    assert len([part for part in parts if part]) > 1
    assert "Paris" in "".join(filter(None, parts))
    with pytest.raises(openai.AuthenticationError):
        chat(port, "Hi", "another key")


def test_a_connection_outlives_vllms_own_five_seconds(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for pause in (0, 8):
            time.sleep(pause)
            connection.request("GET", "/health")
            with connection.getresponse() as answer:
                assert (answer.status, answer.read()) == (200, b"")


def test_top_and_the_timers_metric_show_two_requests_running_and_one_waiting(lab, port):
    def busy():
        pool = lab.json("top", "lab")["pools"]["train"]
        return pool["requests"] == {"running": 2, "waiting": 1} and pool["serving"]

    def generating():
        return (found := busy()) and found["tokens_per_second"] and found

    with ExitStack() as streams:
        for _ in range(3):
            endless = {"max_tokens": 8000, "extra_body": {"ignore_eos": True}}
            streams.enter_context(chat(port, "Count.", **endless))
        load = eventually(generating)
        assert 0 < load["cache_percent"] < 100
        assert load["first_token_seconds"] > 0
        assert load["request_seconds"] > 0
        assert "2 requests running, 1 waiting, cache" in lab.gpuyard("top", "lab").stdout
        eventually(lambda: 3 in published(lab))


def test_logs_has_vllms_words_and_follows_them(lab, port):
    shown = lab.gpuyard("logs", "lab").stdout
    assert "Application startup complete" in shown
    assert '"POST /v1/chat/completions HTTP/1.1" 401' in shown
    assert "GET /metrics" not in shown
    assert "$value" not in shown

    def output(line):
        if "/v1/later" in line.text:
            raise KeyboardInterrupt
        if not asked:
            asked.append(HTTPConnection("127.0.0.1", port, timeout=60))
            asked[0].request("GET", "/v1/later")

    asked = []
    with lab.in_process(), pytest.raises(KeyboardInterrupt):
        gpuyard.Cluster("lab").server_logs(lines=1, follow=True, output=output)
    asked[0].close()
    [node] = lab.cloud.nodes()
    eventually(lambda: not lab.on(node, "pgrep -x journalctl", check=False))


def test_a_boot_that_passes_its_deadline_says_so(lab):
    [node] = lab.cloud.nodes()
    lab.on(node, "sudo sed -i 's/^step deadline .*/deadline=1/' /etc/gpuyard/boot")
    status = lab.rerun_boot(node)
    assert (status["state"], status["step"]) == ("failed", "model server")
    assert "did not answer /health on port 8000 within 1 s" in status["log"]
    assert "failed to boot at step 'model server'" in lab.gpuyard("logs", "lab").stderr
