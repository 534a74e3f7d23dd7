#![cfg(test)]
//! Drives the built `weave` binary from outside.

mod approvals;
mod authz;
mod call;
mod card;
mod demo;
mod dev;
mod doctor;
mod errors;
mod fixture;
mod foreign;
mod init;
mod limits;
mod output;
mod ping;
mod plain;
mod proxy;
mod sidecar;
mod task;
mod validate;
