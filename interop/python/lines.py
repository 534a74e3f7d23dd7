"""How a script talks to the test that started it: one JSON object a line, each way."""

import json
import sys
from collections.abc import Iterator
from typing import Any


def commands() -> Iterator[dict[str, Any]]:
    """Yields what the test sends, until it goes away."""
    for line in sys.stdin:
        yield json.loads(line)


def report(**members: object) -> None:
    print(json.dumps(members), flush=True)
