//! The reference agent as a process, with identities from a Workload API and policy from files.
#![cfg(test)]

mod audit;
mod capabilities;
mod connecting;
mod crashes;
mod database;
mod demands;
mod fleet;
mod handoffs;
mod hubs;
mod load;
mod locks;
mod pgbouncer;
mod postgres;
mod process;
mod promotion;
mod quorums;
mod refunds;
mod replicas;
mod storage;
mod stored;
mod trust;
