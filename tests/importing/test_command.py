"""The command, what it refuses, and what `check` says of another tool's file."""

from pathlib import Path

import pytest
import yaml

from tests.importing.support import DSTACK, PARALLELCLUSTER, SKYPILOT, TOKEN, Result, bash, write
from tests.support import gpuyard, gpuyard_json

SPEC = "name: a\ncloud: aws\nregion: us-east-1\npools: {a: {gpus: L4}}\n"


def test_the_spec_goes_to_stdout_and_the_account_to_stderr():
    result = gpuyard("import", write(SKYPILOT))
    assert gpuyard_json("check", write(result.stdout, "saved.yaml"))["ok"]
    assert "line 10, resources.disk_tier: " in result.stderr
    assert "#   line 10, resources.disk_tier: " in result.stdout
    assert "passes `check`" in result.stderr


def test_json_has_the_spec_and_the_fate_of_each_key():
    printed = gpuyard_json("import", write(SKYPILOT), "--out", "c.yaml")
    assert (printed["tool"], printed["file"], printed["check"]["ok"]) == (
        "skypilot",
        "c.yaml",
        True,
    )
    assert printed["spec"] == Path("c.yaml").read_text()
    assert printed["keys"][1] == {
        "path": "num_nodes",
        "line": 2,
        "outcome": "carried",
        "to": ["pools.main.nodes"],
        "reason": None,
    }


def test_a_spec_that_fails_check_is_written_with_its_errors():
    result = gpuyard("import", write("resources: {accelerators: MI300}"), "--out", "c.yaml")
    assert "error[unknown-gpu]" in result.stderr
    assert "Wrote c.yaml, which does not pass `check` yet" in result.stderr


def test_nothing_is_overwritten_without_force_and_the_source_never():
    task, taken = write(SKYPILOT), write("mine", "c.yaml")
    assert "--force" in gpuyard("import", task, "--out", taken, code=1).stderr
    assert taken.read_text() == "mine"
    gpuyard("import", task, "--out", task, "--force", code=1)
    assert task.read_text() == SKYPILOT
    gpuyard("import", task, "--out", taken, "--force")
    assert "tune-small" in taken.read_text()


def test_options_take_the_place_of_the_files_values_which_are_listed():
    result = gpuyard("import", write(SKYPILOT), "--name", "b", "--region", "us-central1")
    spec = yaml.safe_load(result.stdout)
    assert (spec["name"], spec["cloud"], spec["region"]) == ("b", "gcp", "us-central1")
    assert "resources.infra: an option chose another cloud" in result.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cloud vultr", "no cloud 'vultr'"),
        ("--cloud aws --region us-central1", "no AWS region"),
        ("--name A_b", "try a-b"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    assert words in gpuyard_json("import", write(SKYPILOT), *options.split(), code=1)["error"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SPEC, "a gpuyard spec already"),
        ("", "is empty"),
        ("- a\n- b", "is not a SkyPilot task"),
        ("name: chain\n---\nrun: ls\n---\nrun: pwd", "several documents"),
        ("HeadNode:\n  InstanceType: {{ instance }}", "Jinja template (line 2)"),
        ("{% if a %}\nRegion: x\n{% endif %}", "Jinja template (line 1)"),
        ("cluster_name: a\nprovider: {type: aws}", "a Ray cluster file"),
        ("Resources:\n  A: !Ref B", "a CloudFormation template"),
        ("[cluster default]\nbase_os = x", "ParallelCluster 2"),
        ("type: volume\nsize: 100GB", "has no machines"),
        ("type: gateway\nbackend: aws\nregion: eu-west-1", "has no machines"),
        ("type: fleet\nssh_config: {hosts: [a]}", "hosts that exist"),
        ("run: ls\nrun: pwd", "already set on line 1"),
        ("run: ls\nenvs: {A: [}", "task.yaml:2:"),
    ],
)
def test_what_cannot_be_imported_is_named(text, words):
    assert words in gpuyard("import", write(text), "--out", "c.yaml", code=1).stderr
    assert not Path("c.yaml").exists()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_from_windows_gives_the_same_spec(encoding, newline):
    plain = gpuyard("import", write(SKYPILOT)).stdout
    Path("task.yaml").write_text(SKYPILOT, encoding, newline=newline)
    assert gpuyard("import", "task.yaml").stdout == plain


def test_anchors_and_merged_keys_are_followed():
    result = Result(
        "resources:\n  any_of:\n    - &a {gpus: K80, odd: 1, use_spot: true}\n    - {<<: *a, gpus: T4}"
    )
    assert (result.pool["gpus"], result.pool["capacity"]) == ("T4:1", "spot")
    assert "resources.any_of[1].odd" in result.paths("dropped")


@pytest.mark.parametrize(
    "text",
    [
        "envs: {DB_PASSWORD: SWORDFISH}\nrun: connect SWORDFISH",
        "secrets: {PLAIN: SWORDFISH}\nfile_mounts: {/a: 's3://$PLAIN'}\nrun: ls",
        "envs: {URL: 'https://me:SWORDFISH@example.com'}\nrun: ls",
        "envs: {SKYPILOT_DOCKER_PASSWORD: SWORDFISH}\nresources: {image_id: 'docker:a/b'}\nrun: ls",
        "run: export WANDB_API_KEY='SWORDFISH'; serve --api-key SWORDFISH",
        "run: docker login -u me -p SWORDFISH",
        "run: 'curl -H \"Authorization: Bearer SWORDFISH\" a'",
        "workdir: {url: 'https://me:SWORDFISH@example.com/a'}\nrun: ls",
        "envs: {PGPASSWORD: SWORDFISH, HFTOKEN: SWORDFISH1, DB_PWD: SWORDFISH2}\nrun: ls",
        "envs: {GITHUB_PAT: SWORDFISH, CREDENTIALS: SWORDFISH1}\nrun: ls",
        "envs: {HOOK: 'https://hooks.slack.com/services/T0/B0/SWORDFISH'}\nrun: ls",
        "run: PGPASSWORD=SWORDFISH hf_token=SWORDFISH1 A_SECRET='a$SWORDFISH2' ls",
        "run: echo ${API_TOKEN:-SWORDFISH}",
        "run: git clone https://SWORDFISH0123456789ab@example.com/a",
        "run: |\n  curl -u me:SWORDFISH -H 'X-Api-Key: SWORDFISH1' -d '{\"password\": \"SWORDFISH2\"}'",
        "run: echo SWORDFISH | docker login -u me --password-stdin",
        "run: aws configure set aws_secret_access_key SWORDFISH",
        "run: wandb login --relogin SWORDFISH; train --wandb-key SWORDFISH1",
        "type: task\ncommands: [ls, 'A_TOKEN=SWORDFISH echo a': b]",
        "setup: connect SWORDFISH\nrun: serve --token SWORDFISH",
        "resources: {labels: {api-token: SWORDFISH}}",
        f"name: {TOKEN}\nenvs: {{A: {TOKEN}, {TOKEN}: b}}\nrun: login {TOKEN}",
        "type: task\nenv: [MY_SECRET=SWORDFISH]\ncommands: [ls]",
        "type: task\nimage: a\nregistry_auth: {username: a, password: SWORDFISH}\ncommands: [ls]",
        PARALLELCLUSTER.replace("two words", TOKEN).replace(
            "Key: team, Value: speech", "Key: password, Value: SWORDFISH"
        ),
    ],
)
def test_no_secret_is_copied_or_printed(text):
    printed = gpuyard("import", write(text), "--json").output
    assert "swordfish" not in printed.lower()
    assert TOKEN[3:].lower() not in printed.lower()


def test_a_secret_in_a_script_becomes_one_of_the_jobs():
    result = Result(f"run: login {TOKEN} --eos_token END --use_token True")
    assert result.job["run"].endswith("login ${IMPORTED_SECRET_1} --eos_token END --use_token True")
    assert result.job["secrets"] == ["IMPORTED_SECRET_1"]
    assert result.paths("changed") == {"run"}


@pytest.mark.parametrize(
    "line",
    [
        "echo 'a SECRET b'",
        'echo "it\'s SECRET"',
        "echo \"login(token='SECRET')\" 'and' SECRET",
        "A_TOKEN='SECRET' printenv A_TOKEN",
    ],
)
def test_a_script_does_the_same_once_its_secret_is_exported(line):
    line = line.replace("SECRET", TOKEN)
    job = Result(f"run: |\n  {line}").job
    assert bash(job["run"], IMPORTED_SECRET_1=TOKEN).stdout == bash(line).stdout


def test_a_secret_in_a_repos_url_reaches_git():
    job = Result(f"workdir: {{url: 'https://me:{TOKEN}@example.com/a'}}\nrun: ls").job
    said = bash(f'git() {{ echo "$@"; }}\n{job["setup"]}', IMPORTED_SECRET_1=TOKEN).stdout
    assert f"https://me:{TOKEN}@example.com/a" in said


def test_a_short_secret_is_replaced_only_where_it_is_one():
    result = Result("setup: serve --password test\nrun: make test")
    assert "--password test" not in result.job["setup"]
    assert result.keys["run"].outcome == "carried"


def test_what_is_only_named_like_a_secret_is_carried():
    envs = "{SORT_KEY: timestamp, S3_KEY: data/train.csv, MAX_TOKEN: 512, FIRST_PASS: true}"
    result = Result(f"envs: {envs}\nrun: sort --by timestamp --max-token 5 --api-key EMPTY")
    assert "secrets" not in result.job
    assert result.keys["run"].outcome == "carried"


@pytest.mark.parametrize("command", ["check", "cost", "plan"])
@pytest.mark.parametrize(
    ("text", "tool"),
    [
        (SKYPILOT, "SkyPilot"),
        ("name: a\n---\nrun: ls", "SkyPilot"),
        (DSTACK, "dstack"),
        (PARALLELCLUSTER, "ParallelCluster"),
    ],
    ids=["skypilot", "pipeline", "dstack", "parallelcluster"],
)
def test_another_tools_file_gets_one_error(command, text, tool):
    [found] = gpuyard_json(command, write(text, "my task.yaml"), code=1)["diagnostics"]
    assert (found["code"], found["hint"]) == (
        "other-tool",
        "`gpuyard import 'my task.yaml'` turns it into one",
    )
    assert tool in found["message"]


@pytest.mark.parametrize(
    "text",
    [
        SPEC + "run: ls\nsetup: ls\nresources: {}\nworkdir: .\nenvs: {}",
        SPEC.replace("pools", "resources"),
        SPEC + "type: task",
        SPEC + "Scheduling: {}",
        "name: a\nsetup: ls\ngpus: L4",
        "name: a",
        "setup: ls\nname: [\npools: {}",
    ],
)
def test_a_faulty_spec_is_not_taken_for_another_tools(text):
    found = gpuyard_json("check", write(text), code=1)["diagnostics"]
    assert "other-tool" not in [one["code"] for one in found]


@pytest.mark.parametrize(
    "text",
    [
        "secrets: {NAME: null}\nfile_mounts: {/data: 's3://$NAME'}\nrun: ls",
        "resources: {disk_size: $NAME}\nrun: ls",
        "type: task\nimage: $NAME\ncommands: [ls]",
    ],
)
def test_env_is_not_suggested_where_it_would_change_nothing(text):
    [note] = Result(text).imported.notes
    assert "NAME" in note.reason
    assert "--env" not in note.reason
