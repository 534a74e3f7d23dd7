#![cfg(test)]
//! Tests of the repository chores.

mod codegen;
mod cycles;
mod install;
mod interop;
mod layers;
