"""moto's S3, one request at a time. S3's writes are atomic, and those of moto's threaded server are not.

It adds If-Match for the completion of an upload in parts, which S3 has and moto lacks.
"""

import io
import sys
import threading

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wrappers import Request, Response

moto, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()


def unmet_condition(environ):
    if environ["REQUEST_METHOD"] != "POST" or "HTTP_IF_MATCH" not in environ:
        return None
    head = {"REQUEST_METHOD": "HEAD", "QUERY_STRING": "", "CONTENT_LENGTH": "0", "wsgi.input": io.BytesIO()}
    head["RAW_URI"] = head["REQUEST_URI"] = environ["RAW_URI"].partition("?")[0]
    if Response.from_app(moto, environ | head, buffered=True).status_code == 200:
        return None
    return Response("<Error><Code>PreconditionFailed</Code></Error>", 412)


def application(environ, start_response):
    # Reading the body first drops a request whose sender was killed midway, as S3 does.
    environ["wsgi.input"] = io.BytesIO(Request(environ).get_data())
    with lock:
        response = unmet_condition(environ) or Response.from_app(moto, environ, buffered=True)
    response.automatically_set_content_length = False
    return response(environ, start_response)


if __name__ == "__main__":
    run_simple("127.0.0.1", int(sys.argv[1]), application, threaded=True)
