//! What the gRPC server and client share.

pub(crate) mod codec;
mod convert;
pub(crate) mod frame;
pub(crate) mod sequence;
pub(crate) mod status;
pub(crate) mod values;

#[allow(dead_code, unreachable_pub, clippy::all, reason = "generated")]
mod proto {
    include!("generated/a2a.rs");
}

use http::HeaderMap;

use crate::wire;

/// A call's path is this and the name of its operation.
pub(crate) const SERVICE: &str = "/lf.a2a.v1.A2AService/";
pub(crate) const MEDIA_TYPE: &str = "application/grpc";

pub(crate) fn has_media_type(headers: &HeaderMap) -> bool {
    wire::has_media_type(headers, MEDIA_TYPE) || wire::has_media_type(headers, "application/grpc+proto")
}
