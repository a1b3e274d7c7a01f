"""Serves gs://bucket on loopback: gcp-storage-emulator, with a header that TensorStore cannot do without."""

import http.server
import sys

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects


def with_generation(handler):
    def handle(request, response, storage, *args, **kwargs):
        handler(request, response, storage, *args, **kwargs)
        if response.status < 300:
            stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = stored["generation"]

    return handle


if __name__ == "__main__":
    for _, methods in server.HANDLERS:
        if methods.get("GET") in (objects.get, objects.download):
            methods["GET"] = with_generation(methods["GET"])
    http.server.HTTPServer.request_queue_size = 256  # a save opens many connections at once
    server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").run()
