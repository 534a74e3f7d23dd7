"""Usage: descriptor.py MODULE. Reports the file descriptor of a generated protobuf module."""

import base64
import importlib
import sys

from lines import report

if __name__ == "__main__":
    module = importlib.import_module(sys.argv[1])
    report(descriptor=base64.b64encode(module.DESCRIPTOR.serialized_pb).decode())
