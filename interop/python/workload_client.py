"""Usage: workload_client.py ENDPOINT. Reads a Workload API through the `spiffe` package.

The commands are `{"fetch": "x509"}`, `{"fetch": "rotation"}` and `{"fetch": "jwt", "audience": NAME}`.
"""

import base64
import queue
import sys

from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import Certificate
from spiffe import JwtSvid, WorkloadApiClient, X509BundleSet, X509Source, X509Svid

from lines import commands, report

PATIENCE = 30


def encode(certificate: Certificate) -> str:
    return base64.b64encode(certificate.public_bytes(Encoding.DER)).decode()


def describe_svid(svid: X509Svid) -> dict[str, object]:
    return {
        "id": str(svid.spiffe_id),
        "leaf": encode(svid.leaf),
        "key_fits": svid.private_key.public_key() == svid.leaf.public_key(),
    }


def describe_bundles(bundles: X509BundleSet) -> dict[str, list[str]]:
    return {
        str(bundle.trust_domain): list(map(encode, bundle.x509_authorities)) for bundle in bundles.bundles
    }


def x509(client: WorkloadApiClient) -> None:
    context = client.fetch_x509_context()
    report(
        svid=describe_svid(context.default_svid),
        bundles=describe_bundles(context.x509_bundle_set),
        bundles_alone=describe_bundles(client.fetch_x509_bundles()),
    )


def rotation(client: WorkloadApiClient) -> None:
    updates: queue.Queue[X509Svid] = queue.Queue()
    with X509Source(client, timeout_in_seconds=PATIENCE) as source:
        before = after = source.svid
        source.subscribe_for_updates(lambda: updates.put(source.svid))
        while after.leaf == before.leaf:
            after = updates.get(timeout=PATIENCE)
    report(before=describe_svid(before), after=describe_svid(after))


def jwt(client: WorkloadApiClient, audience: str) -> None:
    svid = client.fetch_jwt_svid({audience})
    bundle = client.fetch_jwt_bundles().get_bundle_for_trust_domain(svid.spiffe_id.trust_domain)
    assert bundle
    report(
        token=svid.token,
        checked_here=str(JwtSvid.parse_and_validate(svid.token, bundle, {audience}).spiffe_id),
        checked_by_server=str(client.validate_jwt_svid(svid.token, audience).spiffe_id),
    )


def main(endpoint: str) -> None:
    with WorkloadApiClient(endpoint, default_timeout=PATIENCE) as client:
        for command in commands():
            match command["fetch"]:
                case "x509":
                    x509(client)
                case "rotation":
                    rotation(client)
                case "jwt":
                    jwt(client, command["audience"])
                case other:
                    raise ValueError(f"cannot fetch {other}")


if __name__ == "__main__":
    main(*sys.argv[1:])
