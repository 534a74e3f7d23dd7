//! Says whether an ID fits a pattern: `cargo run -p weave-id --example match_peer -- PATTERN ID`.

use weave_id::{PeerPattern, SpiffeId};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let pattern: PeerPattern = arguments.next().ok_or("give a pattern and an ID")?.parse()?;
    let id: SpiffeId = arguments.next().ok_or("give a pattern and an ID")?.parse()?;
    println!("{id} {} {pattern}", if pattern.matches(&id) { "fits" } else { "does not fit" });
    Ok(())
}
