"""A dcgm-exporter on loopback, which serves whatever text it is given."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def labels(number=0, host="node-017", **more):
    own = {"gpu": str(number), "UUID": f"GPU-{host}-{number}", "pci_bus_id": f"00000000:{0x1B + number:X}:00.0"}
    return own | {"modelName": "NVIDIA H100 80GB HBM3", "Hostname": host} | more


def line(field, value, own):
    pairs = ",".join(f'{name}="{text}"' for name, text in own.items())
    return f"DCGM_FI_DEV_{field}{{{pairs}}} {value}\n"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/metrics" else 404)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(self.server.text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def exporting(text=""):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.text, server.address = text, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
