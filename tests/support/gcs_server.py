"""gcp-storage-emulator, with what GCS has and it lacks: ifGenerationMatch, empty objects, and dropping cut requests."""

import io
import json
import sys
import threading
from functools import partial
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlparse

from gcp_storage_emulator import server
from gcp_storage_emulator.server import RequestHandler, Router
from gcp_storage_emulator.storage import Storage

lock = threading.Lock()


class Handler(RequestHandler):
    def serve(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        self.rfile = io.BytesIO(body)
        with lock:
            if self.command == "DELETE" and "upload_id=" in self.path:
                self.answer(499, "The upload was cancelled.")
            elif self.condition_holds():
                Router(self).handle(self.command)
            else:
                self.answer(412, "At least one of the pre-conditions you specified did not hold.")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def condition_holds(self):
        """An upload in parts keeps its first request's query, and is checked again with its last part."""
        url = urlparse(self.path)
        query = dict(parse_qsl(url.query))
        if "ifGenerationMatch" not in query or self.headers.get("Content-Range", "").endswith("/*"):
            return True
        bucket = url.path.split("/")[-2]
        stored = self.storage.objects.get(bucket, {}).get(query["name"], {"generation": "0"})
        return stored["generation"] == query["ifGenerationMatch"]

    def answer(self, status, message):
        content = json.dumps({"error": {"code": status, "message": message}}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    read_data = server._read_data
    server._read_data = lambda *request: read_data(*request) or b""
    storage = Storage(use_memory_fs=True)
    storage._write_config_to_file = lambda: None  # It would write out every object's record on each change.
    Server(("127.0.0.1", int(sys.argv[1])), partial(Handler, storage)).serve_forever()
