"""Prints how many durable steps DBOS takes in a second: one workflow at a time, and at its best."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

SETTINGS = json.loads(sys.argv[1])


@DBOS.step()
def copy(text: str) -> str:
    return text


@DBOS.workflow()
def steps(text: str) -> str:
    for _ in range(SETTINGS["steps"]):
        text = copy(text)
    return text


def run_until(end: float) -> int:
    done = 0
    while time.monotonic() < end:
        if steps(f"hello {done}") != f"hello {done}":
            raise RuntimeError("a wrong result")
        done += SETTINGS["steps"]
    return done


def rate(threads: int, seconds: float) -> float:
    began = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        done = sum(pool.map(run_until, [began + seconds] * threads))
    return done / (time.monotonic() - began)


def main() -> None:
    DBOS(config={"name": "steps", "system_database_url": os.environ["DATABASE_URL"], "log_level": "ERROR"})
    DBOS.launch()
    rate(1, SETTINGS["seconds"] / 4)
    rates = [rate(threads, SETTINGS["seconds"]) for threads in SETTINGS["threads"]]
    print(json.dumps([rates[0], max(rates)]))
    DBOS.destroy()


if __name__ == "__main__":
    main()
