#![cfg(test)]
//! Drives the built `weave` binary from outside.

mod approvals;
mod audit;
mod authz;
mod call;
mod card;
mod console;
mod demo;
mod dev;
mod discovery;
mod doctor;
mod errors;
mod fixture;
mod foreign;
mod hub;
mod init;
mod limits;
mod login;
mod logs;
mod operator;
mod output;
mod ping;
mod plain;
mod proxy;
mod sidecar;
mod task;
mod validate;
