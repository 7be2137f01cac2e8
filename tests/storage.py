"""SeaweedFS on loopback, as an S3 service."""

import itertools
import json
import subprocess
from contextlib import suppress

import httpx

from .support import eventually, free_port

_KEY = {"accessKey": "tests", "secretKey": "not-a-secret"}


class Storage:
    def __init__(self, folder):
        self._folder, self._prefixes = folder, itertools.count()
        parts = ("master", "volume", "filer", "s3")
        self._ports = {f"{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
        identity = {"name": "tests", "credentials": [_KEY], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.start()

    def start(self):
        command = [
            "weed",
            "server",
            "-filer",
            "-s3",
            "-s3.config=s3.json",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
        ]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=40", "-master.volumeSizeLimitMB=256"]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        with (self._folder / "weed.log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        eventually(self._is_up, 120)

    def _is_up(self):
        assert self._process.poll() is None, (self._folder / "weed.log").read_text()[-3000:]
        with suppress(httpx.TransportError), httpx.Client(trust_env=False, verify=False) as client:
            filer = f"http://127.0.0.1:{self._ports['filer.port']}"
            written = client.put(f"{filer}/buckets/shadow/ready", content=b"yes").is_success
            return written and client.get(f"http://127.0.0.1:{self._ports['s3.port']}/status").is_success

    def stop(self):
        self._process.kill()
        self._process.wait()

    def new_store(self):
        """The environment for an empty store."""
        return {
            "SHADOWSERVE_STORE": f"s3://shadow/tests/{next(self._prefixes)}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": _KEY["accessKey"],
            "AWS_SECRET_ACCESS_KEY": _KEY["secretKey"],
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
