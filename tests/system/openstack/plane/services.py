"""Configures and starts OpenStack's services, with Debian's own Python."""

import base64
import hashlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template

from gpuyard import files

HERE = Path(__file__).parent
CACHE = files.cache() / "system-tests" / "openstack"
MYSQL = "mysql+pymysql://root@127.0.0.1"
IDENTITY = "http://127.0.0.1:5000/v3"
PROJECTS = ("keystone", "placement", "glance", "neutron", "nova", "cinder", "manila")
DATABASES = (*PROJECTS, "nova_api", "nova_cell0")
PORTS = {
    "placement": 8778,
    "glance": 9292,
    "neutron": 9696,
    "nova-api": 8774,
    "cinder-api": 8776,
    "manila-api": 8786,
}


def environment(run):
    return {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(run),
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(HERE / "drivers"),
        "PYTHONWARNINGS": "ignore",
        "PYTHONDONTWRITEBYTECODE": "1",
        "EVENTLET_NO_GREENDNS": "yes",
        "OS_KEYSTONE_CONFIG_FILES": f"{run}/keystone.conf",
        "OS_PLACEMENT_CONFIG_DIR": f"{run}/placement",
    }


class Services:
    def __init__(self, namespace):
        self.namespace, self.folder = namespace, namespace.folder
        if not (CACHE / "common" / "unpacked").exists():
            raise RuntimeError("run tests/system/openstack/install.sh first")
        self._configure()

    def start_identity(self):
        self._start_bus()
        self._start_database()
        self.namespace.start(
            "keystone", ["keystone-wsgi-public", "--host=127.0.0.1", "--port=5000"]
        )
        self.namespace.wait_for_port("keystone", 5000)

    def start_the_rest(self):
        """The catalog must be filled by now: the services find each other in it."""
        start, wait = self.namespace.start, self.namespace.wait_for_port
        start("placement", ["placement-api", "--host=127.0.0.1", "--port=8778"])
        start("glance", self._command("glance.cmd.api"))
        start("neutron", self._command("neutron.cmd.eventlet.server"))
        wait("rabbitmq", 5672)
        wait("placement", PORTS["placement"])
        for project, parts in {
            "nova": ("conductor", "scheduler", "api"),
            "cinder": ("scheduler", "volume", "api"),
            "manila": ("scheduler", "share", "api"),
        }.items():
            for part in parts:
                start(f"{project}-{part}", self._command(f"{project}.cmd.{part}"))
        start("nova-compute", self._command("gpu_compute", configs=["nova"]))
        for name, port in PORTS.items():
            wait(name, port)

    def discover_hosts(self):
        self._manage("nova.cmd.manage", "cell_v2", "discover_hosts")

    def _configure(self):
        for name in ("state", "keys", "placement"):
            (self.folder / name).mkdir(mode=0o700)
        (self.folder / "keys" / "0").write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
        values = {
            "run": self.folder,
            "mysql": MYSQL,
            "paste": CACHE / "common" / "usr" / "share",
            "login": (HERE / "etc" / "login.part").read_text(),
        }
        texts = {
            path.name: Template(path.read_text()).substitute(values)
            for path in (HERE / "etc").glob("*.conf")
        }
        # Placement's server reads one file only.
        texts["placement/placement.conf"] = texts["common.conf"] + texts["placement.conf"]
        for name, text in texts.items():
            (self.folder / name).write_text(text)

    def _command(self, module, *arguments, configs=None):
        project = module.partition(".")[0]
        configs = configs or (["nova", "nova-db"] if project == "nova" else [project])
        options = [f"--config-file={self.folder}/{name}.conf" for name in ("common", *configs)]
        return ["/usr/bin/python3", "-m", "launch", module, *options, *arguments]

    def _manage(self, module, *arguments):
        self.namespace.run(module, self._command(module, *arguments))

    def _start_bus(self):
        (self.folder / "plugins").write_text("[].")
        self.namespace.start(
            "rabbitmq",
            ["/usr/lib/rabbitmq/bin/rabbitmq-server"],
            RABBITMQ_NODENAME="bus@localhost",
            RABBITMQ_MNESIA_BASE=f"{self.folder}/state/rabbitmq",
            RABBITMQ_LOG_BASE=str(self.folder),
            RABBITMQ_ENABLED_PLUGINS_FILE=f"{self.folder}/plugins",
            # Erlang's schedulers would otherwise spin while they wait.
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+sbwt none +sbwtdcpu none +sbwtdio none",
        )

    def _start_database(self):
        """Migrating takes as long as all the rest, so its result is kept for the next run."""
        data, kept = self.folder / "mariadb", CACHE / f"databases-{_fingerprint()}"
        if kept.exists():
            shutil.copytree(kept, data)
        else:
            self._migrate(data)
            shutil.copytree(data, draft := kept.with_suffix(f".{os.getpid()}"))
            draft.rename(kept)
        self._start_mariadb(data)

    def _start_mariadb(self, data):
        options = [f"--socket={data}/socket", "--bind-address=127.0.0.1", "--max-connections=500"]
        self.namespace.start("mariadb", ["mariadbd", *_mariadb_options(data), *options])
        self.namespace.wait_for_port("mariadb", 3306)

    def _sql(self, statements):
        self.namespace.run("sql", ["mariadb", "--no-defaults", "-h127.0.0.1", "-e", statements])

    def _migrate(self, data):
        options = [*_mariadb_options(data), "--auth-root-authentication-method=normal"]
        self.namespace.run("mariadb", ["mariadb-install-db", *options, "--skip-test-db"])
        self._start_mariadb(data)
        self._sql("".join(f"create database {name} character set utf8;" for name in DATABASES))
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(self._migrate_project, MIGRATIONS))
        server = self.namespace.daemons.pop("mariadb")
        self._sql("shutdown")
        server.wait()

    def _migrate_project(self, module):
        for step in MIGRATIONS[module]:
            self._manage(module, *step.split())


MIGRATIONS = {
    "neutron.db.migration.cli": ["upgrade heads"],
    "nova.cmd.manage": [
        "api_db sync",
        f"cell_v2 map_cell0 --database_connection {MYSQL}/nova_cell0",
        "cell_v2 create_cell --name cell1",
        "db sync",
    ],
    "keystone.cmd.manage": [
        "db_sync",
        "bootstrap --bootstrap-password test --bootstrap-region-id RegionOne "
        f"--bootstrap-public-url {IDENTITY} --bootstrap-internal-url {IDENTITY}",
    ],
    "manila.cmd.manage": ["db sync"],
    "cinder.cmd.manage": ["db sync"],
    "glance.cmd.manage": ["db_sync"],
    "placement.cmd.manage": ["db sync"],
}


def _mariadb_options(data):
    no_waiting_for_disk = ["--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
    return [
        "--no-defaults",
        "--user=root",
        f"--datadir={data}",
        "--innodb-log-file-size=16M",
        *no_waiting_for_disk,
    ]


def _fingerprint():
    packages = ["mariadb-server-core", *(f"python3-{project}" for project in PROJECTS)]
    versions = subprocess.check_output(["dpkg-query", "-W", *packages])
    return hashlib.sha256(versions + repr(MIGRATIONS).encode()).hexdigest()[:12]
