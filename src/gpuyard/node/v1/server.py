"""How version 1 starts a model server. Frozen."""

import csv
import io
from collections.abc import Iterable, Iterator

from gpuyard.node.server import Server

PORT = 8000
KEY_VARIABLE = "GPUYARD_API_KEY"
LOADING_STEP = "model server"


def environment(server: Server) -> dict[str, str]:
    return {
        "GPUYARD_MODEL": server.model,
        "GPUYARD_MODEL_NAME": server.name,
        "GPUYARD_PORT": str(PORT),
        "GPUYARD_TENSOR_PARALLEL": str(server.tensor_parallel),
    }


def vllm_arguments(server: Server) -> list[str]:
    """What follows `vllm`. The API key is not here: a command line is for anyone to read."""
    quantised = server.dtype == "fp8"
    flags = {
        "host": "0.0.0.0",
        "port": PORT,
        "served-model-name": server.name,
        "tensor-parallel-size": server.tensor_parallel,
        "data-parallel-size": server.copies if server.copies > 1 else None,
        "max-model-len": server.context or "auto",
        "dtype": None if quantised else server.dtype,
        # Plain `fp8` now takes only a checkpoint that is quantised already.
        "quantization": "fp8_per_tensor" if quantised else None,
        "revision": server.revision,
    }
    words = [f"--{flag}={value}" for flag, value in flags.items() if value]
    words += ["--enable-expert-parallel"] if server.split_by_expert else []
    return ["serve", server.model, *words, *server.arguments]


def container(server: Server, variables: Iterable[str], folders: Iterable[str]) -> Iterator[str]:
    """What `docker run` is given. Variables go by name, so no value is on a command line."""
    yield from (f"--env={name}" for name in variables)
    for folder in dict.fromkeys([*folders, *([server.model] if server.model[0] == "/" else [])]):
        # Docker reads this option as a row of CSV.
        row = io.StringIO()
        csv.writer(row, lineterminator="").writerow(["type=bind", f"src={folder}", f"dst={folder}"])
        yield f"--mount={row.getvalue()}"
    yield server.image
    yield from vllm_arguments(server)
