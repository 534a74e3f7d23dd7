//! `people`: whose word is taken that a person has signed in, and who holds which SVID.

use std::{collections::BTreeMap, str::FromStr};

use schemars::JsonSchema;
use serde::Deserialize;
use weave_agent::AgentBuilder;
use weave_id::{PeerPattern, Principal, SpiffeId, User};

use crate::config::value::Parsed;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct People {
    /// Peer patterns of the gateways that are believed when they say that a person has signed in.
    gateways: Vec<Parsed<PeerPattern>>,
    /// The person who holds each SVID, as `user:ISSUER/SUBJECT`. Approvals take the two for one.
    #[schemars(with = "BTreeMap<String, String>")]
    svids: BTreeMap<SpiffeId, Parsed<Holder>>,
}

struct Holder(User);

impl FromStr for Holder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let person = text.parse::<Principal>().ok().and_then(|principal| principal.as_user());
        person.map(Self).ok_or("expected one person, as `user:ISSUER/SUBJECT`")
    }
}

impl People {
    pub(crate) fn configure(&self, builder: AgentBuilder) -> AgentBuilder {
        let builder = (self.svids.iter()).fold(builder, |builder, (svid, Parsed(Holder(person)))| {
            builder.svid_holder(svid.clone(), person.clone())
        });
        builder.gateways(self.gateways())
    }

    pub(crate) fn gateways(&self) -> Vec<PeerPattern> {
        self.gateways.iter().map(|pattern| pattern.0.clone()).collect()
    }
}
