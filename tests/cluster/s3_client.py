"""The Spark side of test_s3.py, in a process of its own since it needs hadoop-aws on its class path.

It reaches the server through a proxy that can stop passing changes on. To the server, that is a writer
that was killed between two requests.
"""

import http.client
import json
import math
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession

from spark_miml import InputError
from spark_miml.io import read_bags, write_bags
from spark_miml.io.spark.hadoop import FileSystem
from spark_miml.io.spark.outputs import BAGS
from spark_miml.io.storage import publish
from spark_miml.ml import MIMLGlocalModel
from tests.cluster.processes import HOST, QUICK, ROOT

FIXTURE = str(ROOT / "tests/fixtures/format-1/MIMLGlocalModel")


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    changes_left = math.inf

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command not in ("GET", "HEAD"):
            Proxy.changes_left -= 1
            if Proxy.changes_left < 0:
                return self.send_error(403)
        upstream = http.client.HTTPConnection(HOST, int(sys.argv[1]))
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("transfer-encoding", "content-length"):
                self.send_header(name, value)
        size = answer.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
        self.send_header("Content-Length", size)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


def outcomes(prepare, write, read):
    """What `read` finds after `write` has died at its first change, at its second, and so on to the end."""
    found = []
    for changes in count():
        path = prepare(changes)
        Proxy.changes_left = changes
        try:
            write(path)
        except InputError:
            assert Proxy.changes_left < 0
        died, Proxy.changes_left = Proxy.changes_left < 0, math.inf
        found.append(read(path))
        if not died:
            return found


def main():
    proxy = ThreadingHTTPServer((HOST, 0), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    s3a = {
        "endpoint": f"http://{HOST}:{proxy.server_port}",
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": "test",
        "secret.key": "test",
        "input.stream.type": "classic",
    }
    settings = QUICK | {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}
    settings |= {
        "spark.driver.extraClassPath": sys.argv[2],
        "spark.driver.host": HOST,
        "spark.log.level": "OFF",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    fs = FileSystem(spark, "s3a://bucket/")
    old, new = MIMLGlocalModel.load(FIXTURE), MIMLGlocalModel.load(FIXTURE).setPredictionCol("new")

    def age(model):
        return "new" if model.getPredictionCol() == "new" else "old"

    def format_1(number):
        fs.upload(FIXTURE, f"s3a://bucket/first-{number}")
        return f"s3a://bucket/first-{number}"

    def over_the_last_kill(_):
        old.write().overwrite().save("s3a://bucket/model")
        return "s3a://bucket/model"

    save = new.write().overwrite().save
    found = {
        "models": [
            outcomes(prepare, save, lambda path: age(MIMLGlocalModel.load(path)))
            for prepare in (format_1, over_the_last_kill)
        ],
        "files": len(list(publish.walk(fs, "s3a://bucket/model"))),
    }
    PipelineModel([old]).save("s3a://bucket/pipeline")
    (stage,) = fs.glob("s3a://bucket/pipeline/stages/*")
    save(stage)
    found["in a pipeline"] = age(PipelineModel.load("s3a://bucket/pipeline").stages[0])

    # Spark writes each folder once; what dies is the step that puts a copy in the old one's place.
    for name, size in (("old", 2), ("new", 3)):
        bags = spark.range(size, numPartitions=2).selectExpr(
            "id", "array(array(1d)) bag", "array('a') labels"
        )
        write_bags(bags, "s3a://bucket/written", overwrite=True)
        fs.download("s3a://bucket/written", f"{sys.argv[3]}/{name}")

    def put(name, path):
        with publish.publishing(fs, path, True, BAGS.is_ours) as staging:
            changes, Proxy.changes_left = Proxy.changes_left, math.inf
            fs.upload(f"{sys.argv[3]}/{name}", staging)
            Proxy.changes_left = changes
        return path

    def read(path):
        try:
            return {2: "old", 3: "new"}[read_bags(spark, path).count()]
        except InputError as error:
            return "half-written" if "half-written" in str(error) else str(error)

    found["bags"] = outcomes(lambda _: put("old", "s3a://bucket/bags"), lambda path: put("new", path), read)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
