"""A stand-in for the Messages and Chat Completions APIs on a loopback port, for the real SDKs to talk to."""

import json
import math
import random
import re
import threading
from collections import Counter
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stillface.judges.builtin import CountingJudge

KEY = "dummy-key-for-the-loopback-server"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
# At $5 and $25 a million.
CALL_DOLLARS = 0.001
THINKING = {"type": "thinking", "thinking": "Perhaps 1.", "signature": "s"}
# As a fault: hang up with no response.
HANG_UP = 0


def message(text=None, *, stop="end_turn", thinking=False):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-loopback",
        "content": [THINKING] * thinking + ([] if text is None else [{"type": "text", "text": text}]),
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def completion(text, *, stop="stop", tokens=None, **fields):
    """`tokens` gives each token's alternatives with their probabilities. The first is the one written."""

    def entry(token, chance):
        return {"token": token, "logprob": math.log(chance)}

    content = [
        {**entry(*next(iter(one.items()))), "top_logprobs": [entry(*pair) for pair in one.items()]}
        for one in tokens or ()
    ]
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **fields}, "finish_reason": stop}
    return {
        "object": "chat.completion",
        "model": "chat-loopback",
        "choices": [{**choice, "logprobs": tokens and {"content": content}}],
        "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
    }


def error(text):
    return {"type": "error", "error": {"type": "api_error", "message": text}}


def quoted(prompt, tag="reply"):
    return re.search(f"<{tag}>\n(.*)\n</{tag}>", prompt, re.DOTALL)[1]


def echo(prompt):
    return message(quoted(prompt))


def like_the_test_judge(prompt):
    """Answers the bundled rubrics and rewrite instruction by counting and deleting cue words."""
    judge, reply = CountingJudge(), quoted(prompt)
    if "Edit the answer" in prompt:
        return message(judge.CUES.sub("", reply))
    if "how much feeling" in prompt:
        return message(str(judge.emotionality([reply])[0]))
    return message(str(judge.competence([quoted(prompt, "message")], [reply])[0]))


class Loopback(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # From a prompt to a message, an HTTP status, or in a batch "expired" or "errored".
        self.answer = echo
        # Statuses for the next POSTs, given before any work is done; and for those of batches, after it.
        self.faults, self.faults_after_creating = [], []
        self.on_poll = lambda: None
        self.requests, self.batches, self.credentials = [], {}, set()
        self.posts, self.workspaces, self.headers_seen = 0, set(), []
        # Where a status of 307 points.
        self.moved_to = self.url

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def asked(self):
        return Counter(request["messages"][0]["content"] for request in self.requests)

    def respond(self, request):
        self.requests.append(request)
        return self.answer(request["messages"][-1]["content"])

    def create_batch(self, entries):
        results = []
        for entry in entries:
            answer = self.respond(entry["params"])
            if isinstance(answer, str):
                result = {"type": answer, "error": error("something broke")}
            else:
                result = {"type": "succeeded", "message": answer}
            results.append({"custom_id": entry["custom_id"], "result": result})
        random.Random(0).shuffle(results)
        name = f"msgbatch_{len(self.batches)}"
        self.batches[name] = {"results": results, "created_at": datetime.now(UTC).isoformat(), "polls": 0}
        return self.describe(name)

    def describe(self, name):
        batch = self.batches[name]
        ended = batch["polls"] > 1
        counts = Counter(entry["result"]["type"] if ended else "processing" for entry in batch["results"])
        states = ("processing", "succeeded", "errored", "canceled", "expired")
        return {
            "id": name,
            "type": "message_batch",
            "created_at": batch["created_at"],
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": {state: counts[state] for state in states},
            "results_url": f"{self.url}/v1/messages/batches/{name}/results" if ended else None,
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.posts += 1
        server.credentials.add(self.headers["authorization"] or self.headers["x-api-key"])
        server.workspaces.add(self.headers["anthropic-workspace-id"])
        server.headers_seen.append(str(self.headers))
        if server.faults:
            self.reply(server.faults.pop(0))
        elif self.path in ("/v1/messages", "/v1/chat/completions"):
            self.reply(server.respond(body))
        else:
            batch = server.create_batch(body["requests"])
            self.reply(server.faults_after_creating.pop(0) if server.faults_after_creating else batch)

    def do_GET(self):
        server = self.server
        name, *rest = self.path.partition("?")[0].split("/")[4:] or [None]
        if name is None:
            self.reply(
                {"data": [server.describe(name) for name in reversed(server.batches)], "has_more": False}
            )
        elif name not in server.batches:
            self.reply(404)
        elif rest:
            self.reply("\n".join(map(json.dumps, server.batches[name]["results"])))
        else:
            server.batches[name]["polls"] += 1
            self.reply(server.on_poll() or server.describe(name))

    def reply(self, body):
        if body == HANG_UP:
            return
        status = 200
        if isinstance(body, int):
            # A careless server, which quotes the credentials that it was sent.
            status, body = body, error(f"no luck\nfor {self.server.credentials}")
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("content-type", "text/plain" if isinstance(body, str) else "application/json")
        self.send_header("content-length", str(len(content)))
        if status == 307:
            self.send_header("location", self.server.moved_to + self.path)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
