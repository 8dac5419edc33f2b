"""What the agent needs of a cloud. Each `clouds/NAME/agent.py` has a subclass called `Api`."""

from __future__ import annotations

import re
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class Refused(OSError):
    def __init__(self, status: int, text: str, retry_after: str = "") -> None:
        super().__init__(text)
        self.status, self.retry_after = status, retry_after


class CloudApi(ABC):
    """With the node's own identity. Each method raises `OSError`. `target` is from the settings."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    @abstractmethod
    def node_id(self) -> str: ...

    @abstractmethod
    def transfer(self, verb: str, key: str, data: bytes = b"") -> bytes:
        """GET, PUT or DELETE an object of the cluster's bucket."""

    @abstractmethod
    def members(self, target: Mapping[str, Any]) -> tuple[list[str], int]:
        """The ids of the pool's nodes that run or start, and how many it is trying to have."""

    @abstractmethod
    def stop(self, target: Mapping[str, Any], ids: Sequence[str], spared: Sequence[str]) -> None:
        """Stop these nodes, and hold a group at the `spared` ones. This node is the last id."""

    @abstractmethod
    def unprotect(self, target: Mapping[str, Any], all_free: Callable[[], bool]) -> bool:
        """Let the autoscaler have this node, and say whether that is done.

        A cloud that protects only whole groups must first ask whether no node runs a job.
        """


def request(
    verb: str, url: str, headers: Mapping[str, str], data: bytes = b"", proxy: bool = True
) -> bytes:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(None if proxy else {}))
    body = None if verb in ("GET", "DELETE") else data
    try:
        with opener.open(
            urllib.request.Request(url, body, dict(headers), method=verb), None, 30
        ) as answer:
            return bytes(answer.read())
    except urllib.error.HTTPError as error:
        # Only the reason, since the whole answer may repeat the session's token.
        text = error.read().decode(errors="replace")
        said = re.search(r'<Message>([^<\n]{1,300})|"message": ?"((?:[^"\\]|\\.){1,300})', text)
        reason = (said[1] or said[2]) if said else str(error)
        raise Refused(error.code, reason, error.headers.get("Retry-After", "")) from None
