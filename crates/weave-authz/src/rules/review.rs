//! Deny rules that miss their aim, which shows only beside the IDs and capabilities of the agent that has them.

use weave_id::{PeerPattern, SpiffeId, TrustDomain};

use super::{Effect, Rules, Terms, names};
use crate::Direction;

/// The trust domain of the IDs that stand for models, tools and external peers.
const EXTERNAL: &str = "external.invalid";

/// What is wrong with one key of a deny rule.
#[derive(Debug)]
pub struct RuleFault {
    /// The rule's place in its list.
    pub index: usize,
    /// The key.
    pub key: &'static str,
    /// What is wrong, for the operator.
    pub message: String,
    /// Whether it is surely a mistake. If not, the rule may be meant for other agents that share it.
    pub is_mistake: bool,
}

/// A message, and whether it is of a mistake.
type Fault = (String, bool);

/// What the names in a policy's data are held against.
#[derive(Clone, Debug)]
pub struct AgentFacts {
    /// Who the agent is.
    pub id: SpiffeId,
    /// The other trust domains that it trusts.
    pub federated: Vec<TrustDomain>,
    /// The agents that its settings name.
    pub peers: Vec<SpiffeId>,
    /// The names of its capabilities.
    pub capabilities: Vec<String>,
    /// Whether those are all. If not, the agent's code may add more.
    pub has_all_capabilities: bool,
}

/// The names in a policy's data, as its rule `data_names` lists them.
#[cfg(feature = "rego")]
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DataNames {
    denied_ids: Vec<PeerPattern>,
    denied_actions: Vec<String>,
    allowed_ids: Vec<PeerPattern>,
}

#[cfg(feature = "rego")]
impl DataNames {
    pub(crate) fn faults(self, agent: &AgentFacts) -> Vec<Fault> {
        let rules = [super::Rule::allow(self.allowed_ids), super::Rule::deny().with_callers(self.denied_ids)];
        let of_ids = Rules::new(rules.into()).pattern_faults(&agent.id, &agent.federated, &agent.peers);

        let is_among = |all: &[String], name: &str| all.iter().any(|one| names::has_same_letters(one, name));
        let unknown = (self.denied_actions.iter())
            .filter(|action| !is_among(&agent.capabilities, action) && !names::is_operation(action));
        let of_actions = unknown.filter_map(|action| {
            let others = agent.capabilities.iter().filter(|name| !is_among(&self.denied_actions, name));
            let unknown = format!("{action:?} is no capability of this agent");
            match nearest(action, others) {
                Some(Nearest::Capability(name) | Nearest::Operation(name)) => {
                    Some((format!("{unknown}; the nearest is `{name}`"), agent.has_all_capabilities))
                }
                None if agent.capabilities.is_empty() => None,
                None => Some((format!("{unknown}, so it restricts only calls to other agents"), false)),
            }
        });
        of_ids.into_iter().map(|fault| (fault.message, fault.is_mistake)).chain(of_actions).collect()
    }
}

/// What a denied action may be a slip for.
enum Nearest<'a> {
    Capability(&'a str),
    Operation(&'a str),
}

fn nearest<'a>(action: &str, mut capabilities: impl Iterator<Item = &'a String>) -> Option<Nearest<'a>> {
    let capability = capabilities.find(|capability| names::is_similar(capability, action));
    capability
        .map(|name| Nearest::Capability(name))
        .or_else(|| names::similar_operation(action).map(Nearest::Operation))
}

impl Rules {
    /// For the agent `own`, which also trusts `federated` and has `peers`.
    pub fn pattern_faults(
        &self,
        own: &SpiffeId,
        federated: &[TrustDomain],
        peers: &[SpiffeId],
    ) -> Vec<RuleFault> {
        let domains: Vec<_> =
            federated.iter().chain([own.trust_domain()]).map(TrustDomain::as_str).chain([EXTERNAL]).collect();
        let allowed = self.with_effect(Effect::Allow).flat_map(|(_, terms)| terms.patterns());
        let allowed: Vec<_> = allowed.map(|(_, pattern)| pattern.as_str()).collect();
        let known: Vec<_> = peers.iter().chain([own]).map(SpiffeId::as_str).chain(allowed).collect();

        let mut faults = Vec::new();
        for (index, terms) in self.with_effect(Effect::Deny) {
            for (key, pattern) in terms.patterns() {
                let fits_known = peers.iter().chain([own]).any(|id| pattern.matches(id));
                let fault = domain_fault(pattern, &domains)
                    .or_else(|| path_fault(pattern.as_str(), own, &known).filter(|_| !fits_known));
                faults.extend(fault.map(|(message, is_mistake)| RuleFault {
                    index,
                    key,
                    message,
                    is_mistake,
                }));
            }
            if !terms.concerns(own, Direction::Inbound) && !terms.concerns(own, Direction::Outbound) {
                let key = if terms.direction == Some(Direction::Inbound) { "callees" } else { "callers" };
                let message = format!(
                    "this deny rule fits no call of {own}, which is the callee of its inbound calls and the caller \
                     of its outbound ones"
                );
                faults.push(RuleFault { index, key, message, is_mistake: false });
            }
        }
        faults
    }

    /// For the agent `own`, which offers `capabilities`. Only a sidecar takes messages that name no skill.
    pub fn action_faults(&self, own: &SpiffeId, capabilities: &[String], is_sidecar: bool) -> Vec<RuleFault> {
        let mut faults = Vec::new();
        let inbound =
            self.with_effect(Effect::Deny).filter(|(_, terms)| terms.concerns(own, Direction::Inbound));
        for (index, terms) in inbound {
            let actions = terms.actions.as_deref().unwrap_or_default();
            let is_among =
                |all: &[String], name: &str| all.iter().any(|one| names::is_same_action(one, name));
            let unknown = actions.iter().filter(|action| {
                let is_unnamed_send = is_sidecar && *action == names::SEND;
                !is_unnamed_send
                    && !is_among(capabilities, action)
                    && names::operation_as_action(action).is_none()
            });
            for action in unknown {
                let allowed =
                    |(_, terms): (_, &Terms)| terms.actions.iter().flatten().any(|name| name == action);
                let others = capabilities.iter().filter(|capability| {
                    !is_among(actions, capability) && !self.with_effect(Effect::Allow).any(allowed)
                });
                let advice = nearest(action, others).map(|nearest| match nearest {
                    Nearest::Capability(name) => format!("the nearest is `{name}`"),
                    Nearest::Operation(name) => format!("the operation `{name}` goes under `operations`"),
                });
                let unknown = format!("{action:?} is no capability of this agent");
                let (message, is_mistake) = match advice {
                    Some(advice) => {
                        (format!("{unknown}; {advice}; for another agent's, add `direction: outbound`"), true)
                    }
                    None if capabilities.is_empty() || terms.concerns(own, Direction::Outbound) => continue,
                    None => (format!("{unknown}, so denying it has no effect"), false),
                };
                faults.push(RuleFault { index, key: "actions", message, is_mistake });
            }
        }
        faults
    }
}

impl Rules {
    fn with_effect(&self, effect: Effect) -> impl Iterator<Item = (usize, &Terms)> {
        self.0.iter().map(|rule| &rule.0).enumerate().filter(move |(_, terms)| terms.effect == effect)
    }
}

impl Terms {
    fn patterns(&self) -> impl Iterator<Item = (&'static str, &PeerPattern)> {
        let lists = [("callers", &self.callers), ("callees", &self.callees)].into_iter();
        lists.flat_map(|(key, patterns)| patterns.iter().flatten().map(move |pattern| (key, pattern)))
    }

    /// Whether the rule can fit a call that `own` decides at that end.
    fn concerns(&self, own: &SpiffeId, direction: Direction) -> bool {
        let is_outbound_only =
            |operation: &String| matches!(&**operation, "CallModel" | "ListTools" | "CallTool");
        let is_inbound = direction == Direction::Inbound;
        self.direction.is_none_or(|only| only == direction)
            && super::covers(if is_inbound { &self.callees } else { &self.callers }, own)
            && !(is_inbound && self.operations.as_ref().is_some_and(|all| all.iter().all(is_outbound_only)))
    }
}

fn domain_fault(pattern: &PeerPattern, domains: &[&str]) -> Option<Fault> {
    let (written, _) = split(pattern.as_str());
    let everyone: PeerPattern = format!("spiffe://{written}/**").parse().ok()?;
    let is_covered =
        |domain: &&str| format!("spiffe://{domain}/x").parse().is_ok_and(|id| everyone.matches(&id));
    if domains.iter().any(is_covered) {
        return None;
    }
    let stem = |domain: &str| domain.rsplit_once('.').map_or(domain, |(stem, _)| stem).to_owned();
    let similar =
        domains.iter().find(|domain| names::is_similar(domain, written) || stem(domain) == stem(written));
    let fault = format!("{pattern} fits nobody, as {written} is not in `identity.allowed_trust_domains`");
    Some(match similar {
        Some(domain) => (format!("{fault}; the nearest is `{domain}`"), true),
        None => (fault, false),
    })
}

/// `known` are the IDs and patterns that the config has elsewhere, which show what IDs look like here.
fn path_fault(pattern: &str, own: &SpiffeId, known: &[&str]) -> Option<Fault> {
    let (domain, path) = split(pattern);
    if known.contains(&pattern) || !(domain == own.trust_domain().as_str() || domain == "*") {
        return None;
    }
    let if_real = "if there are such IDs, list one under `peers`";
    let is_short = |path: &str| path != "**" && !path.contains('/');
    if is_short(path) && !known.iter().any(|known| is_short(split(known).1)) {
        let advice = "write the whole path, or /** for everyone";
        return Some((format!("{pattern} fits no ID that is shaped like {own}; {advice}; {if_real}"), true));
    }
    let kinds: Vec<_> = known.iter().map(|known| first_segment(known)).chain(["user"]).collect();
    let kind = first_segment(pattern);
    // A hub may know no ID of an agent.
    if !kinds.contains(&kind)
        && !kind.contains('*')
        && let Some(similar) =
            kinds.iter().chain(&["agent"]).find(|known| **known != kind && names::is_similar(known, kind))
    {
        return Some((format!("{pattern} has `{kind}` where IDs here have `{similar}`; {if_real}"), true));
    }
    let mut ids = known.iter().filter(|known| !known.contains('*') && !pattern.contains('*'));
    let similar =
        ids.find(|id| strsim::osa_distance(&id.to_ascii_lowercase(), &pattern.to_ascii_lowercase()) <= 1)?;
    Some((format!("{pattern} does not fit {similar}; {if_real}"), similar.eq_ignore_ascii_case(pattern)))
}

/// The trust domain, and the path without its first slash.
fn split(pattern: &str) -> (&str, &str) {
    let rest = pattern.trim_start_matches("spiffe://");
    rest.split_once('/').unwrap_or((rest, ""))
}

fn first_segment(pattern: &str) -> &str {
    split(pattern).1.split('/').next().unwrap_or_default()
}
