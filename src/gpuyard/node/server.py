"""The model server of a serving pool: a pinned vLLM in a container, or the user's own command."""

from dataclasses import dataclass

PORT = 8000
HEALTH_PORT = 8099
VLLM_IMAGE = "vllm/vllm-openai:v0.35.0"
KEY_VARIABLE = "GPUYARD_API_KEY"
LOADING_STEP = "model server"
REQUEST_STEP = "first request"
QUEUE_STEP = "queue metric"
SERVER_STEPS = (LOADING_STEP, REQUEST_STEP, QUEUE_STEP)
# For a model that needs more time than the cloud allows.
START_SOONER = "keep the weights on shared storage, or use group: static"
# Longer than any cloud's `balancer_keep_alive`. A request gets 502 if the server closes first.
KEEP_ALIVE_SECONDS = 1260
KEEP_ALIVE_VARIABLES = ("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "SGLANG_TIMEOUT_KEEP_ALIVE")
# The first versions of vLLM that take `--max-model-len=auto` and `--quantization=fp8_per_tensor`.
AUTO_CONTEXT, PER_TENSOR = (0, 14), (0, 20)


@dataclass(frozen=True)
class Server:
    model: str
    """A hub id, or an absolute path on the node."""
    name: str
    """What requests call it."""
    health: str = "/health"
    startup: int = 900
    """Seconds from a node's launch until it should answer."""
    command: str | None = None
    image: str = VLLM_IMAGE
    tensor_parallel: int = 1
    copies: int = 1
    split_by_expert: bool = False
    context: int | None = None
    dtype: str | None = None
    revision: str | None = None
    arguments: tuple[str, ...] = ()
    older: tuple[int, int] | None = None
    """The image's version of vLLM, if that refuses values which the pinned one takes."""

    def takes(self, since: tuple[int, int]) -> bool:
        return not self.older or self.older >= since

    @property
    def environment(self) -> dict[str, str]:
        return {
            "GPUYARD_MODEL": self.model,
            "GPUYARD_MODEL_NAME": self.name,
            "GPUYARD_PORT": str(PORT),
            "GPUYARD_TENSOR_PARALLEL": str(self.tensor_parallel),
        }


def vllm_arguments(server: Server) -> list[str]:
    """What follows `vllm`. The API key is not here: a command line is for anyone to read."""
    quantised = server.dtype == "fp8"
    # Plain `fp8` now takes only a checkpoint that is quantised already.
    fp8 = "fp8_per_tensor" if server.takes(PER_TENSOR) else "fp8"
    flags = {
        "host": "0.0.0.0",
        "port": PORT,
        "served-model-name": server.name,
        "tensor-parallel-size": server.tensor_parallel,
        "data-parallel-size": server.copies if server.copies > 1 else None,
        "max-model-len": server.context or (server.takes(AUTO_CONTEXT) and "auto"),
        "dtype": None if quantised else server.dtype,
        "quantization": fp8 if quantised else None,
        "revision": server.revision,
    }
    words = [f"--{flag}={value}" for flag, value in flags.items() if value]
    words += ["--enable-expert-parallel"] if server.split_by_expert else []
    return ["serve", server.model, *words, *server.arguments]
