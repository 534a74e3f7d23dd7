"""The HTTP client that a script hands to the SDK under test."""

import ssl

import httpx


def http_client(*pem_files: str) -> httpx.AsyncClient:
    """Takes a certificate, its key and a CA; or no files, to call a proxy that holds them."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # An SVID names no host. The chain is still verified.
    tls.check_hostname = False
    if pem_files:
        certificate, key, ca = pem_files
        tls.load_verify_locations(ca)
        tls.load_cert_chain(certificate, key)
    return httpx.AsyncClient(verify=tls, trust_env=False, timeout=60)
