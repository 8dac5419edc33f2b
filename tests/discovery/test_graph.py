import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

import gpuyard as api
from gpuyard.discovery.topology import topology
from tests.support import EXAMPLES, compiled, gpuyard

ULTRA = EXAMPLES / "aws-ultracluster.yaml"
MARKUP = '<img src=x onerror=a()> "]) --> &amp; #35; `b` **c** %%{init:{}}%% $$x$$ fa:fa-car direction LR'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def spec(pool, **keys):
    return {"name": "a", "cloud": "aws", "region": "us-east-1", "pools": {"p": pool}, **keys}


def labels(mermaid):
    return [
        re.sub(r"#(\d+);", lambda found: chr(int(found[1])), line)
        for label in re.findall(r'"(.*?)"', mermaid)
        for line in label.split("<br>")
    ]


def test_the_ultracluster_is_told_in_both_forms():
    page, mermaid = Page(api.draw(ULTRA)), " ".join(labels(api.draw(ULTRA, "mermaid")))
    for words in (
        "203.0.113.0/24",
        "Jump host",
        "NAT",
        "Zone use1-az1",
        "subnet 10.0.0.0/20",
        "4 x p4d.24xlarge",
        "32 GPUs in all",
        "EFA fabric, 4 links",
        "2,400 GiB",
        "/fsx",
        "s3://example-datasets/bert",
    ):
        assert words in page.text
        assert words in mermaid
    assert (page.tags.count("i"), page.tags.count("b")) == (4, 32)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_page_has_the_whole_bill_and_loads_nothing(path):
    built, page = compiled(path), Page(api.draw(path, fetch=False))
    assert all(item.name in page.text for item in built.bill.items)
    assert all(warning.message in page.text for warning in built.warnings)
    total = built.bill.hourly["start"]
    assert (f"${total:,.2f} an hour" if total else "Bill Unknown") in page.text
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert not re.search(r"url\(|@import", page.text)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_picture_agrees_with_the_resources(path):
    built = compiled(path)
    drawn, resources = topology(built), list(built.graph())
    gates = [lane.gate.title for lane in drawn.lanes if lane.gate]
    assert ("NAT" in gates) == any(
        re.search(r"_nat(_gateway)?$|_router_v2$", one.type) for one in resources
    )
    assert ("Jump host" in gates) == any(one.address.endswith(".jumphost") for one in resources)
    assert any("endpoint" in gate for gate in gates) == any(
        re.search(r"_lb$|forwarding_rule$|application_gateway$", one.type) for one in resources
    )
    shown = re.findall(
        r"subnets? (10[.\d/]+)", " ".join([drawn.nodes, *(area.subnets for area in drawn.areas)])
    )
    assert shown
    assert set(shown) <= set(built.blueprint.subnets.values())


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_mermaid_link_joins_things_that_are_drawn(path):
    text = re.sub(r'\|?".*?"\|?', "", api.draw(path, "mermaid", fetch=False))
    links = re.findall(r"(?m)^  (\w+) -[-.][->] (\w+)$", text)
    assert links
    assert {end for link in links for end in link} <= set(re.findall(r"(\w+)[\[(]", text))
    assert text.count("subgraph ") == len(re.findall(r"(?m)^ +end$", text))


def test_a_users_own_network_has_no_nat_and_direct_access_no_jump_host():
    own = {"id": "vpc-0123456789abcdef0", "subnets": "subnet-0123456789abcdef0"}
    drawn = topology(compiled(spec({"gpus": "L4"}, network=own, access={"via": "direct"})))
    assert [(lane.label, lane.gate) for lane in drawn.lanes] == [("SSH over your VPN", None)]
    assert own["id"] in drawn.network
    assert own["subnets"] in drawn.nodes


def test_warnings_and_the_range_of_the_bill_are_beside_the_picture():
    page = Page(api.draw(spec({"gpus": "T4", "nodes": "1-3"}, cloud="gcp", region="us-central1")))
    assert "withdraws the T4 on 2027-08-01" in page.text
    assert "With scaling" in page.text


def test_a_large_pool_stays_a_small_page():
    html = api.draw(spec({"gpus": "H100:8", "nodes": 2000}))
    assert "16,000 GPUs" in html
    assert "and 1,488 more" in html
    assert len(html) < 30_000


def test_the_users_text_stays_text():
    def draw(word, format):
        keys = {
            "cloud": "openstack",
            "region": word,
            "zone": word,
            "network": {"id": word},
            "access": {"via": "direct"},
        }
        return api.draw(spec({"machine": word, "image": word}, **keys), format)

    page = Page(draw(MARKUP, "html"))
    assert f"1 x {MARKUP}" in page.text
    assert page.tags == Page(draw("plain", "html")).tags
    mermaid = draw(MARKUP, "mermaid")
    assert f"1 x {MARKUP}".replace("$$", "$\u2060$") in labels(mermaid)
    assert re.sub(r'".*?"', "", mermaid) == re.sub(r'".*?"', "", draw("plain", "mermaid"))
    assert not re.search(r"<(?!br>)|[`*$&]|%%\{|fa:|direction ", mermaid)


def test_the_command_writes_a_page_and_replaces_only_its_own():
    for _ in range(2):
        assert gpuyard("graph", ULTRA).stdout == "ultra.html\n"
    assert (
        Path("ultra.html").read_text()
        == api.draw(ULTRA)
        == gpuyard("graph", ULTRA, "--out", "-").stdout
    )
    gpuyard("graph", ULTRA, "-o", "new/a.mmd")
    assert Path("new/a.mmd").read_text() == gpuyard("graph", ULTRA, "--format", "Mermaid").stdout
    Path("ultra.html").write_text("mine")
    assert "not a picture" in gpuyard("graph", ULTRA, code=1).stderr
    assert Path("ultra.html").read_text() == "mine"


def test_open_hands_the_page_to_the_browser(monkeypatch, workplace):
    opened = []
    monkeypatch.setattr("click.launch", opened.append)
    gpuyard("graph", ULTRA, "--open")
    gpuyard("graph", ULTRA, "--open", "--format", "mermaid", code=2)
    assert opened == [(workplace / "ultra.html").as_uri()]


def test_a_refused_spec_gives_no_picture():
    Path("bad.yaml").write_text(ULTRA.read_text().replace("p4d.24", "p3.2"))
    assert "retired-machine" in gpuyard("graph", "bad.yaml", code=1).stderr
    assert not Path("ultra.html").exists()
