"""A real S3 server, SeaweedFS, on loopback. Import the fixture `s3` into a test module."""

import atexit
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

BUCKET, KEY, READ_ONLY_KEY, SECRET = "layerprobe-tests", "writer", "reader", "not-a-secret"
_START_SECONDS = 90


class Server:
    """`url()` gives a fresh prefix; `client` is botocore's, to look behind layerprobe's back."""

    def __init__(self, weed):
        self.folder = Path(tempfile.mkdtemp(prefix="weed"))  # short, as it holds Unix sockets
        self.ports = free_ports(8)
        ports = iter(self.ports)
        flags = {
            f"{service}.port{kind}": next(ports)
            for service in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self.endpoint = f"http://127.0.0.1:{flags['s3.port']}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": may}
            for key, may in {KEY: ["Admin"], READ_ONLY_KEY: ["Read", "List"]}.items()
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        flags |= {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",  # no election to wait for
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer": "true",
            "filer.localSocket": self.folder / "filer.sock",
            "s3": "true",
            "s3.config": self.folder / "s3.json",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [weed, "server", *(f"-{name}={value}" for name, value in flags.items())],
                cwd=self.folder,
                env={"HOME": str(self.folder), "TMPDIR": str(self.folder)},
                stdout=log,
                stderr=log,
            )
        atexit.register(self.stop)

    def url(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:8]}"

    def wait(self):
        """Make the bucket, and return once it takes an object."""
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session

        config = Config(retries={"total_max_attempts": 1})
        self.client = Session().create_client("s3", endpoint_url=self.endpoint, config=config)
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket=BUCKET)
                self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
                return
            except (BotoCoreError, ClientError):
                time.sleep(0.1)
        pytest.fail(f"SeaweedFS did not start:\n{(self.folder / 'log').read_text()[-3000:]}")

    def stop(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
        for port in self.ports:  # no flag moves these
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                path.unlink(missing_ok=True)


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


# pytest sets a fixture up once for each module that imports it. They all share one server.
_server = cache(Server)


@pytest.fixture(scope="session")
def s3():
    """The server. Its address and dummy keys are in the environment, for subprocesses too."""
    weed = shutil.which("weed")
    if weed is None:
        give_up = pytest.fail if os.environ.get("LAYERPROBE_TEST_DATA") else pytest.skip
        give_up("needs `weed` on PATH: install seaweedfs from conda-forge")
    server = _server(weed)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.wait()
        yield server
