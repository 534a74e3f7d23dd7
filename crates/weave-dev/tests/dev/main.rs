#![cfg(test)]
//! Tests of the development CA, the Workload API, the issuer, the contract suites and the test kit.

mod c_core;
mod ca;
mod contract;
mod issuer;
mod kit;
mod server;

use weave_dev::DevCa;
use weave_id::SpiffeId;

fn ca(domain: &str) -> DevCa {
    DevCa::new(domain.parse().unwrap()).unwrap()
}

fn planner() -> SpiffeId {
    "spiffe://example.org/agent/planner".parse().unwrap()
}
