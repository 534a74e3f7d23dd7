//! The manual says nothing that does not compile, parse or exist, and what the manual of 0.1.0 showed still does.
#![cfg(test)]

mod blocks;
mod first_release;
mod links;
mod rust;
