#![cfg(test)]
//! Tests of the repository chores.

mod api;
mod codegen;
mod install;
mod interop;
mod layers;
