#![cfg(test)]
//! Drives the built `weave` binary from outside.

mod approvals;
mod authz;
mod call;
mod card;
mod demo;
mod errors;
mod fixture;
mod foreign;
mod output;
mod ping;
mod plain;
mod proxy;
mod task;
mod validate;
