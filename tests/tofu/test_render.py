"""Users' text stays text, as OpenTofu itself evaluates it."""

import base64
import hashlib
import itertools
import json

from gpuyard.clouds.aws import CLOUD
from gpuyard.graph import Base64, Digest, Graph, Json, Template
from gpuyard.tofu import render
from tests.support import tofu

SYMBOLS = ["$", "%", "{", "}", '"', "\\", "\n", "\r"]
TEXTS = [
    *(
        "".join(symbols)
        for length in range(4)
        for symbols in itertools.product(SYMBOLS, repeat=length)
    ),
    *("".join(symbols) for symbols in itertools.product("$%{", repeat=5)),
    '${file("/etc/hostname")}',
    "%{ if true }x%{ endif }",
    "$${a} $$${b} %%{c} ${~ d ~}",
    "\t\r\x1b[31m \\u0041 \U0001f600 \u2028",
]


def test_any_text_comes_back_from_any_position(tmp_path):
    graph = Graph(CLOUD.provider)
    known_later = graph.add("terraform_data", "x", input="REF")["output"]
    graph.outputs = {
        "plain": TEXTS,
        "keys": dict.fromkeys(TEXTS, 1),
        "around": [Template((text, known_later, text)) for text in TEXTS],
        "split": [Template((text[:1], text[1:])) for text in TEXTS],
        "encoded": [Base64(Template((text, known_later, text))) for text in TEXTS],
        "hashed": [Digest(Template((text, known_later, text)), 12) for text in TEXTS],
        "json": Json({text: [text, known_later, 1, True, None] for text in TEXTS}),
    }
    document = render.document(graph)
    del document["terraform"], document["provider"]
    (tmp_path / render.MAIN_FILE).write_text(json.dumps(document))
    tofu(CLOUD.provider, tmp_path, "apply", "-auto-approve")
    outputs = json.loads(tofu(CLOUD.provider, tmp_path, "output", "-json"))
    got = {name: output["value"] for name, output in outputs.items()}

    around = [f"{text}REF{text}" for text in TEXTS]
    assert got["plain"] == got["split"] == TEXTS
    assert set(got["keys"]) == set(TEXTS)
    assert got["around"] == around
    assert [base64.b64decode(text).decode() for text in got["encoded"]] == around
    assert got["hashed"] == [hashlib.sha256(text.encode()).hexdigest()[:12] for text in around]
    assert json.loads(got["json"]) == {text: [text, "REF", 1, True, None] for text in TEXTS}
