#![cfg(test)]
//! Tests of the development CA and Workload API.
