//! Cards as they are published: reading any generation, writing 0.3, and signatures.

mod read;
mod security;
mod signature;
mod strict;
mod v0_3;

pub use signature::{CardSigner, SignatureClaim, SignedCard};
