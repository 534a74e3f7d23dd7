#![cfg(test)]
//! Decisions, enforcement and audit, through the public API.

mod audit;
#[cfg(feature = "bundles")]
mod bundles;
#[cfg(feature = "rego")]
mod cases;
#[cfg(all(feature = "rego", feature = "opa"))]
mod comparison;
#[cfg(feature = "rego")]
mod decisions;
#[cfg(feature = "rego")]
mod demands;
mod enforcer;
#[cfg(feature = "rego")]
mod findings;
mod fixtures;
mod input;
#[cfg(all(feature = "rego", feature = "opa"))]
mod interop;
#[cfg(feature = "rego")]
mod large;
#[cfg(feature = "rego")]
mod loading;
#[cfg(feature = "opa")]
mod opa;
#[cfg(feature = "rego")]
mod reloading;
#[cfg(feature = "rego")]
mod replay;
mod rules;
#[cfg(feature = "rego")]
mod semantics;
mod shadow;
#[cfg(feature = "rego")]
mod starters;
