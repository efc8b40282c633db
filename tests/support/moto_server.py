"""moto's S3, one request at a time. S3's writes are atomic, and those of moto's threaded server are not."""

import io
import sys
import threading

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wrappers import Request, Response

moto, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()


def application(environ, start_response):
    # Reading the body first drops a request whose sender was killed midway, as S3 does.
    environ["wsgi.input"] = io.BytesIO(Request(environ).get_data())
    with lock:
        response = Response.from_app(moto, environ, buffered=True)
    response.automatically_set_content_length = False
    return response(environ, start_response)


if __name__ == "__main__":
    run_simple("127.0.0.1", int(sys.argv[1]), application, threaded=True)
