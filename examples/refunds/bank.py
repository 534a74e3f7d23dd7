"""Usage: bank.py [PORT]. A stand-in for a bank, which pays once for each idempotency key and each order.

POST /payments pays, and GET /payments lists what was paid. POST /trouble sets what goes wrong:
{"outage": N} answers the next N payments with 503, and {"frozen": true} refuses all with 402.
"""

import sys
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

payments: dict[str, dict[str, Any]] = {}
trouble: dict[str, int] = {"outage": 0, "frozen": False}


async def pay(request: Request) -> Response:
    key, order = request.headers["Idempotency-Key"], await request.json()
    if trouble["frozen"]:
        return Response(status_code=402)
    if any(other != key and paid["order"] == order["order"] for other, paid in payments.items()):
        return Response(status_code=409)
    # In an outage every second payment is made although its answer is an error, as when a proxy times out.
    if trouble["outage"] % 2 == 0:
        payments.setdefault(key, {**order, "payment": len(payments) + 1})
    if trouble["outage"] > 0:
        trouble["outage"] -= 1
        return Response(status_code=503)
    return JSONResponse(payments[key])


async def list_payments(_: Request) -> Response:
    return JSONResponse(list(payments.values()))


async def set_trouble(request: Request) -> Response:
    trouble.update(await request.json())
    return JSONResponse(trouble)


routes = [
    Route("/payments", pay, methods=["POST"]),
    Route("/payments", list_payments),
    Route("/trouble", set_trouble, methods=["POST"]),
]
port = int(sys.argv[1]) if len(sys.argv) > 1 else 9700
uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=port, log_level="warning")
