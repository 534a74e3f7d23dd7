//! The manual says nothing that does not compile, parse or exist.
#![cfg(test)]

mod blocks;
mod links;
mod rust;
