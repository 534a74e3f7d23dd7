#![cfg(test)]
//! Tests of the repository chores.

mod codegen;
mod install;
mod interop;
mod layers;
