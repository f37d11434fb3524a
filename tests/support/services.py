"""A real S3 server and a real Ray cluster. Both call out unless the network has nothing but loopback."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

KEY, SECRET = "test-key", "test-secret-4f1c9a"
PORT = 8333


def is_isolated():
    return [name for _, name in socket.if_nameindex() if name not in ("sit0", "tunl0", "ip6tnl0")] == ["lo"]


class S3Server:
    """SeaweedFS."""

    def __init__(self, home):
        assert is_isolated(), "Run this through `make`, which leaves the network only loopback."
        self.home, self.process = home, None
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{PORT}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        (home / "data").mkdir(parents=True)
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}),
        )

    def start(self):
        flags = (
            "-dir=data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none "
            "-master.volumeSizeLimitMB=1024 -volume.max=100 -volume.preStopSeconds=0 -filer.localSocket=f.sock "
            f"-s3 -s3.port={PORT} -s3.localSocket=s.sock -s3.port.iceberg=0 -s3.config=s3.json"
        )
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(["weed", "server", *flags.split()], cwd=self.home, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while True:
            try:
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket="bucket")
                self.client.put_object(Bucket="bucket", Key="ready", Body=b"yes" * 1000)
                return
            except (BotoCoreError, ClientError):
                assert self.process.poll() is None and time.monotonic() < deadline, (self.home / "log").read_text()
                time.sleep(0.2)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def upload(self, folder, prefix):
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"s3://bucket/{prefix}"

    def put(self, key, data):
        self.client.put_object(Bucket="bucket", Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket="bucket", Key=key)["Body"].read()

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="bucket", Prefix=prefix)
        return [each["Key"] for page in pages for each in page.get("Contents", [])]


@contextmanager
def s3_server(home):
    server = S3Server(home)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@contextmanager
def ray_cluster(home, environment, cores=(1, 1)):
    """A node for each number of cores. They keep `environment`, and the one that this leaves in `os.environ`."""
    assert is_isolated(), "Run this through `make`, which leaves the network only loopback."
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without it Ray asks for cloud metadata.
    os.environ.update(HOME=str(home), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", **environment)
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for count in cores:
            add_node(cluster, count)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def add_node(cluster, cores=1):
    return cluster.add_node(num_cpus=cores, object_store_memory=100 << 20, include_dashboard=False)
