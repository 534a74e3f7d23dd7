//! The reference agent as a process, with identities from a Workload API and policy from files.
#![cfg(test)]

mod capabilities;
mod fleet;
mod trust;
