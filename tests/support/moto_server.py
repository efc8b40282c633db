"""moto's S3, one request at a time. S3's writes are atomic, and those of moto's threaded server are not.

For uploads in parts it adds what S3 has and moto lacks: If-Match on completion, and NoSuchUpload after an abort.
"""

import io
import sys
import threading

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
from werkzeug.wrappers import Request, Response

moto, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()


def refusal(environ):
    method, query = environ["REQUEST_METHOD"], Request(environ).args
    if method not in ("PUT", "POST") or "uploadId" not in query:
        return None
    if ask(environ, "GET", f"uploadId={query['uploadId']}") == 404:
        return Response("<Error><Code>NoSuchUpload</Code></Error>", 404)
    if "HTTP_IF_MATCH" in environ and ask(environ, "HEAD", "") != 200:
        return Response("<Error><Code>PreconditionFailed</Code></Error>", 412)
    return None


def ask(environ, method, query):
    """The status of another request for the same object."""
    uri = f"{environ['RAW_URI'].partition('?')[0]}?{query}".rstrip("?")
    changes = {"REQUEST_METHOD": method, "QUERY_STRING": query, "RAW_URI": uri, "REQUEST_URI": uri}
    changes |= {"CONTENT_LENGTH": "0", "HTTP_CONTENT_ENCODING": "", "wsgi.input": io.BytesIO()}
    return Response.from_app(moto, environ | changes, buffered=True).status_code


def application(environ, start_response):
    # Reading the body first drops a request whose sender was killed midway, as S3 does.
    environ["wsgi.input"] = io.BytesIO(Request(environ).get_data())
    with lock:
        response = refusal(environ) or Response.from_app(moto, environ, buffered=True)
    response.automatically_set_content_length = False
    return response(environ, start_response)


if __name__ == "__main__":
    run_simple("127.0.0.1", int(sys.argv[1]), application, threaded=True)
