//! Loads an identity from PEM files and says who a peer's certificate chain belongs to.
//!
//! `cargo run -p weave-identity --example inspect_peer -- CERTIFICATE KEY CA PEER_CERTIFICATE`

use std::{env, error::Error, sync::Arc, time::SystemTime};

use rustls_pki_types::{CertificateDer, pem::PemObject};
use weave_identity::{Identity, IdentityProvider, PemFiles};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [certificate, key, ca, peer] = &arguments[..] else {
        return Err("usage: inspect_peer CERTIFICATE KEY CA PEER_CERTIFICATE".into());
    };

    let files = PemFiles::builder(certificate, key, ca).load().await?;
    let id = files.credentials().borrow().svid()?.id().clone();
    let identity = Identity::new(id, Arc::new(files))?;

    let chain = CertificateDer::pem_file_iter(peer)?.collect::<Result<Vec<_>, _>>()?;
    let peer = identity.verify(&chain)?;
    let left = peer.expires_at().duration_since(SystemTime::now())?;
    println!("{} trusts {} for {} more seconds", identity.id(), peer.id(), left.as_secs());
    Ok(())
}
