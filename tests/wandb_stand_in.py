"""As much of W&B's server as an agent and its runs need, on loopback."""

import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandIn(ThreadingHTTPServer):
    def __init__(self, sweep="", trials=()):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": "0" * 40}
        self.sweep, self.trials = sweep, list(trials)
        self.received, self.configs, self.uploads = [], {}, set()
        self.streams = defaultdict(lambda: defaultdict(list))

    def summary(self, run):
        return self.streams[run]["wandb-summary.json"][-1]

    def answer(self, operation, variables):
        match operation:
            case "Viewer" | "GetViewer":
                user = {"id": "u", "entity": "lab", "username": "lab", "flags": "{}"}
                return {"viewer": user | {"teams": {"edges": []}}}
            case "SweepWithRuns":
                return {"project": {"sweep": {"config": self.sweep, "runs": {"edges": []}}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat" | "AgentHeartbeat":
                idle = self.trials and not json.loads(variables["runState"])
                commands = [self.trials.pop(0)] if idle else []
                return {"agentHeartbeat": {"commands": json.dumps(commands)}}
            case "UpsertBucket":
                run = variables["name"] or variables["id"]
                if variables.get("config"):
                    config = json.loads(variables["config"])
                    self.configs[run] = {key: entry["value"] for key, entry in config.items()}
                project = {"id": "p", "name": "cenas", "entity": {"id": "e", "name": "lab"}}
                return {"upsertBucket": {"bucket": {"id": run, "name": run, "project": project}}}
            case "CreateRunFiles":
                self.uploads.update(variables["files"])
                files = [{"name": n, "uploadUrl": f"{self.url}/file"} for n in variables["files"]]
                return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        return {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.received.append((self.path, body.decode(errors="replace")))
        answer = {}
        if self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
            answer = {"data": self.server.answer(operation, request.get("variables"))}
        elif self.path.endswith("/file_stream"):
            streams = self.server.streams[self.path.split("/")[-2]]
            for name, chunk in json.loads(body).get("files", {}).items():
                streams[name] += map(json.loads, chunk["content"])
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving(*arguments):
    with StandIn(*arguments) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
