"""Usage: workload_server.py ENDPOINT. A Workload API on the `spiffe` package's stubs, with its own CAs.

Each command is a new state: the `ids` that get fresh SVIDs and the trust domains to `federate` with. The
answer has the `leaves` by ID, among them one for `/agent/peer` in each federated domain.
"""

import base64
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache

import grpc
import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from spiffe import SpiffeId
from spiffe._proto import workload_pb2 as pb
from spiffe._proto import workload_pb2_grpc as stubs

from lines import commands, report

LIFETIME = timedelta(hours=1)


class Authority:
    def __init__(self, domain: str) -> None:
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={domain}")
        self.root = self._certify(f"spiffe://{domain}", self.key, ca=True)

    def issue(self, spiffe_id: str) -> pb.X509SVID:
        key = ec.generate_private_key(ec.SECP256R1())
        return pb.X509SVID(
            spiffe_id=spiffe_id,
            x509_svid=self._certify(spiffe_id, key, ca=False),
            x509_svid_key=key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()),
            bundle=self.root,
        )

    def _certify(self, uri: str, key: ec.EllipticCurvePrivateKey, *, ca: bool) -> bytes:
        now = datetime.now(UTC)
        usage = x509.KeyUsage(
            digital_signature=not ca,
            key_cert_sign=ca,
            crl_sign=ca,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder()
            .issuer_name(self.name)
            .subject_name(self.name if ca else x509.Name.from_rfc4514_string("O=workload"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(minutes=1))
            .not_valid_after(now + LIFETIME)
            .add_extension(x509.BasicConstraints(ca=ca, path_length=None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.UniformResourceIdentifier(uri)]), critical=False)
            .sign(self.key, hashes.SHA256())
            .public_bytes(Encoding.DER)
        )


@cache
def authority(domain: str) -> Authority:
    return Authority(domain)


def authority_of(spiffe_id: str) -> Authority:
    return authority(SpiffeId(spiffe_id).trust_domain.name)


def require_header(context: grpc.ServicerContext) -> None:
    if ("workload.spiffe.io", "true") not in context.invocation_metadata():
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the security header is missing")


class WorkloadApi(stubs.SpiffeWorkloadAPIServicer):
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.states: list[pb.X509SVIDResponse] = []

    def publish(self, state: pb.X509SVIDResponse) -> None:
        with self.changed:
            self.states.append(state)
            self.changed.notify_all()

    def newer_than(self, seen: int) -> tuple[int, pb.X509SVIDResponse]:
        with self.changed:
            self.changed.wait_for(lambda: len(self.states) > seen)
            return len(self.states), self.states[-1]

    def FetchX509SVID(
        self, request: pb.X509SVIDRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.X509SVIDResponse]:
        require_header(context)
        seen = 0
        while context.is_active():
            seen, state = self.newer_than(seen)
            yield state

    def FetchJWTSVID(self, request: pb.JWTSVIDRequest, context: grpc.ServicerContext) -> pb.JWTSVIDResponse:
        require_header(context)
        subject = request.spiffe_id or self.states[-1].svids[0].spiffe_id
        claims = {"sub": subject, "aud": list(request.audience), "exp": datetime.now(UTC) + LIFETIME}
        token = jwt.encode(claims, authority_of(subject).key, "ES256", {"kid": "only"})
        return pb.JWTSVIDResponse(svids=[pb.JWTSVID(spiffe_id=subject, svid=token)])


def main(endpoint: str) -> None:
    api = WorkloadApi()
    server = grpc.server(ThreadPoolExecutor(max_workers=4))
    stubs.add_SpiffeWorkloadAPIServicer_to_server(api, server)  # type: ignore[no-untyped-call]
    server.add_insecure_port(endpoint)
    server.start()
    for command in commands():
        svids = [authority_of(spiffe_id).issue(spiffe_id) for spiffe_id in command["ids"]]
        bundles = {f"spiffe://{domain}": authority(domain).root for domain in command["federate"]}
        api.publish(pb.X509SVIDResponse(svids=svids, federated_bundles=bundles))
        peers = [authority(domain).issue(f"spiffe://{domain}/agent/peer") for domain in command["federate"]]
        report(leaves={svid.spiffe_id: base64.b64encode(svid.x509_svid).decode() for svid in svids + peers})


if __name__ == "__main__":
    main(*sys.argv[1:])
