use std::time::Duration;

/// What can go wrong on a [`Link`](super::Link). It lasts until the link is healed, unless it says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing listens at the callee's address. Open connections are cut.
    Refuse,
    /// The caller's resolver is unavailable. Open connections are cut.
    Unresolvable,
    /// Another workload of the callee's trust domain answers, with a valid SVID. Open connections are cut.
    Impostor,
    /// Nothing gets through, in either direction. It is all delivered when the link is healed.
    Stall,
    /// Each read, in either direction, is held this long before it is passed on.
    Delay(Duration),
    /// What the callee sends is damaged, so that TLS refuses it.
    Corrupt,
    /// Once: the link is cut when the callee sends more than this many further bytes, counted with TLS.
    CutAfter(usize),
}

impl Fault {
    /// Whether the caller gets another answer from its resolver than the relay's address.
    pub(super) fn diverts(self) -> bool {
        matches!(self, Self::Refuse | Self::Unresolvable | Self::Impostor)
    }
}
