"""A keyload worker over plain HTTP, with nothing but Python's standard library.

It turns each message of the queue "orders-to-invoice" into a document of "invoices". The document
is committed together with the ack, so each order is invoiced once, however often it is delivered.

KEYLOAD_URL lists the nodes' HTTP addresses, with commas. KEYLOAD_KEY is the key.
"""

import http.client
import json
import os
import signal
import sys
import time
import urllib.error
import urllib.request
import uuid
from datetime import datetime
from typing import Any

Json = dict[str, Any]

RETRYABLE = ("Unavailable", "UnknownWriteOutcome")
WAIT_SECONDS = 1


class Refusal(Exception):
    def __init__(self, problem: Json) -> None:
        super().__init__(f"{problem['code']}: {problem['detail']}")
        self.code: str = problem["code"]


class Keyload:
    def __init__(self, urls: list[str], key: str) -> None:
        self.urls = urls
        self.headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self.clock_error = 0.0

    def new_id(self) -> str:
        """An ID whose receipt the cluster keeps for ten minutes."""
        deadline = time.gmtime(time.time() - self.clock_error + 600)
        return f"until-{time.strftime('%Y%m%dT%H%M%SZ', deadline)}-{uuid.uuid4().hex}"

    def write(self, operation: str, **fields: Any) -> Json:
        """Tries node after node for a minute. The one command ID makes that safe."""
        body = json.dumps({"command_id": self.new_id(), **fields}).encode()
        deadline, unanswered = time.monotonic() + 60, False
        while time.monotonic() < deadline:
            request = urllib.request.Request(f"{self.urls[0]}/v1/{operation}", body, self.headers)
            try:
                with urllib.request.urlopen(request, timeout=WAIT_SECONDS + 5) as response:
                    return json.load(response)
            except urllib.error.HTTPError as error:
                problem = json.load(error)
                if problem["code"] == "CommandExpired" and not unanswered:
                    self.clock_error = time.time() - datetime.fromisoformat(problem["time"]).timestamp()
                    return self.write(operation, **fields)
                if problem["code"] not in RETRYABLE:
                    raise Refusal(problem) from None
                unanswered |= problem["code"] == "UnknownWriteOutcome"
            except (OSError, http.client.HTTPException):
                unanswered = True
            self.urls.append(self.urls.pop(0))
            time.sleep(0.1)
        raise TimeoutError(f"no node answered {operation}; check KEYLOAD_URL")


def invoice(order: Json) -> Json:
    total = sum(line["price"] * line["quantity"] for line in order["lines"])
    document = {"collection": "invoices", "id": order["id"], "data": {"total": total}}
    return {"put_document": document}


def handle(keyload: Keyload, delivery: Json) -> None:
    token = delivery["token"]
    try:
        mutations = [{"ack": {"token": token}}, invoice(delivery["data"])]
    except (KeyError, TypeError) as error:
        # No retry mends a malformed order, so it is made dead at once.
        mutations = [{"nack": {"token": token, "error": repr(error), "final": True}}]
    try:
        keyload.write("commit", mutations=mutations)
    except Refusal as refusal:
        if refusal.code in ("Unauthenticated", "PermissionDenied"):
            raise
        # Nothing was written. Another worker has the message, or it comes back after its lease.
        print(f"{delivery['id']!r}: {refusal}", file=sys.stderr)


def main() -> None:
    urls = os.environ.get("KEYLOAD_URL", "http://127.0.0.1:7401").split(",")
    keyload = Keyload(urls, os.environ.get("KEYLOAD_KEY", "").strip())
    stop_signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop_signals.append(received))
    while not stop_signals:
        reply = keyload.write("queues/receive", queue="orders-to-invoice", max=10, wait=f"{WAIT_SECONDS}s")
        for delivery in reply["deliveries"]:
            # A replayed reply has no data for a claim that was lost meanwhile.
            if "data" in delivery:
                handle(keyload, delivery)


if __name__ == "__main__":
    try:
        main()
    except (Refusal, TimeoutError) as failure:
        sys.exit(str(failure))
