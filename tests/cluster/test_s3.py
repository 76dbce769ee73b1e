"""A real S3 server, SeaweedFS, through hadoop-aws."""

import json
import os
import shutil
import sys

import pytest

from tests.cluster.processes import (
    HOST,
    ROOT,
    assert_only_on_loopback,
    free_ports,
    listens,
    run,
    server,
    wait_for,
)

pytestmark = pytest.mark.cluster
KEY = "test"


@pytest.fixture
def s3_port(tmp_path):
    weed = shutil.which("weed") or pytest.fail("The S3 test needs SeaweedFS (weed) on the PATH.")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": KEY}], "actions": ["Admin"]}
    (tmp_path / "users.json").write_text(json.dumps({"identities": [user]}))
    options = ports | {
        "dir": tmp_path,
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 20,
        "volume.minFreeSpace": "50MiB",
        "s3.config": "users.json",
        "s3.port.iceberg": 0,
    }
    flags, log = (f"-{name}={value}" for name, value in options.items()), tmp_path / "weed.log"
    with server(weed, "server", "-s3", *flags, log=log, cwd=tmp_path) as process:
        wait_for(lambda: listens(ports["s3.port"]), process, log)
        assert_only_on_loopback(process)
        master = f"-master={HOST}:{ports['master.port']}.{ports['master.port.grpc']}"
        (tmp_path / "commands").write_text("s3.bucket.create -name bucket\n")
        with open(tmp_path / "commands") as commands:
            run(weed, "shell", master, stdin=commands, timeout=120)
        yield ports["s3.port"]


def test_a_writer_that_dies_at_any_request_leaves_nothing_half_read(s3_port, hadoop_jars, tmp_path):
    jars = [jar for jar in hadoop_jars if "aws" in jar or "amazon" in jar]
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": KEY, "AWS_EC2_METADATA_DISABLED": "true"}
    client = [sys.executable, "-m", "tests.cluster.s3_client", s3_port, os.pathsep.join(jars), tmp_path]
    found = json.loads(run(*client, cwd=ROOT, env=os.environ | keys).stdout.splitlines()[-1])
    for outcomes in found["models"]:
        assert outcomes == sorted(outcomes, reverse=True)
        assert set(outcomes) == {"old", "new"}
    assert found["files"] == 2
    assert found["in a pipeline"] == "new"
    assert set(found["bags"]) == {"old", "half-written", "new"}
