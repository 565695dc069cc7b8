"""A mirror on loopback that can misbehave: stall, drop a download, or demand a login."""

import base64
import contextlib
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Mirror:
    def __init__(self, folder, certificate=None):
        self.folder = folder
        self.requests = []
        self.authorizations = []
        self.sends_files_to = None  # another mirror's address
        self.login = self.drops = self.stalls_on = None
        self.faults = {}  # for a part of a path: the faults of its next requests, such as ["silence", "503"]
        self.stalled, self.resume = threading.Event(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mirror = self
        self._server.handle_error = lambda *_: None  # clients are killed on purpose
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def downloads(self, part):
        return [path for path in self.requests if part in path and path.endswith((".whl", ".tar.bz2"))]

    def close(self):
        self.resume.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._respond()

    def do_GET(self):
        mirror = self.server.mirror
        mirror.requests.append(self.path)
        fault = next((each.pop(0) for part, each in mirror.faults.items() if part in self.path and each), None)
        if fault:
            return self._misbehave(fault)
        content = self._respond()
        if mirror.stalls_on and mirror.stalls_on in self.path:
            mirror.stalled.set()
            mirror.resume.wait(60)
        with contextlib.suppress(OSError):
            self.wfile.write(content[: len(content) // 2] if mirror.drops and mirror.drops in self.path else content)
        return None

    def _misbehave(self, fault):
        resume = self.server.mirror.resume
        if fault.isdecimal():
            self.send_error(int(fault))
        elif fault == "silence":
            resume.wait(60)
        elif fault in ("half", "drop"):
            content = self._respond()
            self.wfile.write(content[: len(content) // 2])
            resume.wait(60 if fault == "half" else 0)
        else:  # slow
            content, step = self._respond(), 2048
            for start in range(0, len(content), step):
                self.wfile.write(content[start : start + step])
                time.sleep(0.2)

    def _respond(self):
        mirror = self.server.mirror
        # A request to a proxy has a whole address, so the mirror can play a proxy too.
        path = mirror.folder / unquote(urlsplit(self.path).path).lstrip("/")
        path = path / "index.html" if path.is_dir() else path
        status = 200 if path.is_file() else 404
        if (
            mirror.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(mirror.login.encode()).decode()}"
        ):
            status = 401
        mirror.authorizations += self.headers.get_all("Authorization", [])
        if status == 200 and mirror.sends_files_to and path.suffix != ".html":
            status = 302
        content = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        if status == 302:
            self.send_header("Location", mirror.sends_files_to + self.path)
        self.send_header("Content-Type", "text/html" if path.suffix == ".html" else "application/octet-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def log_message(self, *_):
        pass
