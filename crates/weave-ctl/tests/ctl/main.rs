#![cfg(test)]
//! Drives the built `weave` binary from outside.

mod authz;
mod call;
mod demo;
mod errors;
mod fixture;
mod foreign;
mod output;
mod validate;
