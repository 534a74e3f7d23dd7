//! Requests as gRPC's C core sends them, which no Rust client can be made to do.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};
use weave_dev::WorkloadServer;

use crate::{ca, planner};

fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
}

/// Sends the header frames and an empty message, and says whether an SVID comes before the connection ends.
async fn gets_an_svid(header_frames: &[u8]) -> bool {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("api.sock");
    let _server = WorkloadServer::builder(ca("example.org"), planner()).bind(&socket).await.unwrap();
    let mut client = UnixStream::connect(&socket).await.unwrap();
    let preface_and_settings = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    client.write_all(&[preface_and_settings, header_frames, &frame(0, 0x1, &[0; 5])].concat()).await.unwrap();

    let mut answer = Vec::new();
    while !String::from_utf8_lossy(&answer).contains(planner().as_str()) {
        let read = tokio::time::timeout(Duration::from_secs(30), client.read_buf(&mut answer)).await.unwrap();
        if !read.is_ok_and(|length| length > 0) {
            return false;
        }
    }
    true
}

#[tokio::test]
async fn a_socket_path_as_authority_is_served_however_the_headers_are_framed() {
    let fields = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/SpiffeWorkloadAPI/FetchX509SVID"),
        (":authority", "run%2Fweave%2Fapi.sock"),
        ("content-type", "application/grpc"),
        ("workload.spiffe.io", "true"),
    ];
    let block =
        loona_hpack::Encoder::new().encode(fields.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    let padded_with_priority = [&[2, 0, 0, 0, 0, 16], &block[..], &[0, 0]].concat();

    assert!(gets_an_svid(&frame(1, 0x4, &block)).await);
    assert!(gets_an_svid(&frame(1, 0x2c, &padded_with_priority)).await);
    assert!(gets_an_svid(&[frame(1, 0, &block[..20]), frame(9, 0x4, &block[20..])].concat()).await);
}

#[tokio::test]
async fn malformed_or_oversized_headers_end_the_connection() {
    for frames in
        [frame(1, 0x4, &[0xff; 9]), frame(1, 0xc, &[200]), frame(1, 0, &[]), frame(1, 0x4, &[0x83; 20_000])]
    {
        assert!(!gets_an_svid(&frames).await);
    }
}
