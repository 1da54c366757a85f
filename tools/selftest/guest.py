"""Runs on the self-test's VMs: guest.py SECRET ADDRESS PORT...

A request is one line of JSON, after an optional PROXY header. It lists the hops that remain. The guest makes the next
one itself, and answers with how many succeeded and with what the last guest saw. It does nothing without the secret.
A request may ask it to wait for some seconds first.
"""
import hmac
import json
import socket
import socketserver
import sys
import threading
import time

SECRET, ADDRESS, PORTS = sys.argv[1], sys.argv[2], sys.argv[3:]
LONGEST_LINE = 4096
SECONDS_PER_HOP = 5


def forward(hops):
    hop = hops[0]
    address, port = hop["to"].rsplit(":", 1)
    source = (hop["from"], 0) if hop["from"] else None
    with socket.create_connection((address, int(port)), SECONDS_PER_HOP * len(hops), source) as connection:
        connection.sendall(json.dumps({"secret": SECRET, "hops": hops[1:]}).encode() + b"\n")
        return json.loads(connection.makefile("rb").readline(LONGEST_LINE))


class Handler(socketserver.StreamRequestHandler):
    timeout = 2 * SECONDS_PER_HOP

    def handle(self):
        try:
            line = self.rfile.readline(LONGEST_LINE)
            proxied = line.startswith(b"PROXY TCP4 ")
            request = json.loads(self.rfile.readline(LONGEST_LINE) if proxied else line)
            if not hmac.compare_digest(request["secret"], SECRET):
                return
        except (OSError, ValueError, KeyError, TypeError):
            return  # A health check connects and says nothing.
        time.sleep(request.get("wait", 0))
        reply = {"reached": 0, "peer": self.client_address[0], "proxied": proxied}
        try:
            if request["hops"]:
                reply = forward(request["hops"])
        except (OSError, ValueError):
            pass  # The count tells the caller that the next hop is closed.
        reply["reached"] += 1
        self.wfile.write(json.dumps(reply).encode() + b"\n")


socketserver.ThreadingTCPServer.allow_reuse_address = True
for listened in PORTS:
    server = socketserver.ThreadingTCPServer((ADDRESS, int(listened)), Handler)
    print(server.server_address[1], flush=True)
    threading.Thread(target=server.serve_forever).start()
