"""The health that a booted node reports to its gateway and its scale set."""

import pytest

from gpuyard.node.server import HEALTH_PORT
from tests.system.boot.test_azure import DIRECT
from tests.system.rig import Rig, eventually

SERVE = {
    "model": "Qwen/Qwen3-0.6B",
    "command": 'touch health; exec python3 -m http.server "$GPUYARD_PORT"',
}


@pytest.mark.extra
def test_the_report_follows_the_server_and_a_notice_stops_the_traffic(tmp_path):
    with Rig(tmp_path, "azure") as rig:
        rig.up(rig.spec(top={"access": DIRECT}, nodes=1, serve=SERVE, capacity="spot"))
        [node] = rig.cloud.nodes()
        [scale_set] = rig.cloud.every("Microsoft.Compute/virtualMachineScaleSets")
        profile = scale_set["properties"]["virtualMachineProfile"]
        [extension] = profile["extensionProfile"]["extensions"]
        path = extension["properties"]["settings"]["requestPath"]

        def reported():
            ask = f"curl -s --noproxy '*' http://127.0.0.1:{HEALTH_PORT}"
            told = rig.on(node, f"{ask}{path}; {ask}/traffic -o /dev/null -w '%{{http_code}}'")
            return told.split('"')[3], told[-3:]

        assert reported() == ("Healthy", "200")
        rig.on(node, "sudo systemctl stop gpuyard-serve")
        eventually(lambda: reported() == ("Unhealthy", "404"))
        rig.on(node, "sudo systemctl start gpuyard-serve")
        eventually(lambda: reported() == ("Healthy", "200"))

        rig.gpuyard("sandbox", "preempt", "lab", node.id)
        eventually(lambda: reported() == ("Healthy", "404"))
