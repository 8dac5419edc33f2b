"""The `gpuyard` command, with only the cloud's list of machines made up: one, at argv[1]."""

import sys
from types import SimpleNamespace

from gpuyard import cli
from gpuyard.environment.real import RealEnvironment
from gpuyard.provider.account import Node

if __name__ == "__main__":
    node = Node("i-1", "llm-0", "llm", "running", "m7i.large", None, sys.argv[1])
    RealEnvironment.account = lambda *_: SimpleNamespace(nodes=lambda id: [node], identity=str)
    cli.main(sys.argv[2:])
