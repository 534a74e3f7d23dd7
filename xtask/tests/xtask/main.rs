#![cfg(test)]
//! Tests of the repository chores.

mod codegen;
mod layers;
