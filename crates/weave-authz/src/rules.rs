use std::ptr;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use weave_id::{PeerPattern, SpiffeId};

use crate::{Authorizer, Changes, Direction, Finding, FindingRole, PolicyInput, Verdict};

/// A policy without Rego: a call passes if an allow rule fits it and no deny rule does.
///
/// It deserializes from a list of [`Rule`]s, which must not be empty.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Rule>")]
pub struct Rules(Vec<Rule>);

/// Fits a call when each of its conditions does. A list fits when any of its members does.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Terms")]
pub struct Rule(Terms);

impl Rules {
    /// A policy of `rules`, whose order only chooses among reasons. With none, everything is denied.
    pub fn new(rules: Vec<Rule>) -> Self {
        Self(rules)
    }

    /// Says in which file and on which line each rule is written, by its index, for findings to name.
    #[must_use]
    #[doc(hidden)]
    pub fn with_places(mut self, place: impl Fn(usize) -> Option<(String, u32)>) -> Self {
        self.0.iter_mut().enumerate().for_each(|(index, rule)| rule.0.place = place(index));
        self
    }

    fn first(&self, effect: Effect, input: &PolicyInput) -> Option<&Terms> {
        self.0
            .iter()
            .map(|rule| &rule.0)
            .find(|terms| terms.effect == effect && terms.misfit(input).is_none())
    }
}

impl TryFrom<Vec<Rule>> for Rules {
    type Error = &'static str;

    fn try_from(rules: Vec<Rule>) -> Result<Self, Self::Error> {
        if rules.is_empty() {
            return Err("the list of rules is empty, which would deny every call");
        }
        Ok(Self(rules))
    }
}

#[async_trait]
impl Authorizer for Rules {
    async fn decide(&self, input: &PolicyInput) -> Verdict {
        if let Some(rule) = self.first(Effect::Deny, input) {
            Verdict::denied().with_reason(rule.reason.as_deref().unwrap_or("a rule denies this call"))
        } else if let Some(rule) = self.first(Effect::Allow, input) {
            Verdict::allow().with_reason(rule.reason.as_deref().unwrap_or("a rule allows this call"))
        } else {
            Verdict::denied().with_reason("no rule allows this call")
        }
    }

    fn changes(&self) -> Changes {
        Changes::never()
    }

    /// Rules read nothing that an audit log leaves out.
    async fn decide_without(&self, input: &PolicyInput, _: &[&str]) -> Result<Verdict, Vec<String>> {
        Ok(self.decide(input).await)
    }

    async fn findings(&self, document: &Value, _: &[&str]) -> Vec<Finding> {
        let Ok(call) = Call::deserialize(document) else { return Vec::new() };
        let input =
            PolicyInput::new(call.direction, call.caller_spiffe_id, call.callee_spiffe_id, call.operation)
                .with_action(call.action);
        let decider = self.first(Effect::Deny, &input).or_else(|| self.first(Effect::Allow, &input));
        let numbered = (1..).zip(self.0.iter().map(|rule| &rule.0));
        numbered
            .filter_map(|(number, terms)| {
                let finding = match (decider, terms.misfit(&input)) {
                    (Some(decider), _) if ptr::eq(decider, terms) => {
                        Finding::new(FindingRole::Decided, format!("rule {number}"))
                    }
                    (None, Some((key, read))) if terms.effect == Effect::Allow => {
                        Finding::new(FindingRole::Unmet, format!("`{key}` of rule {number}"))
                            .reading(format!("input.{read}"), document.get(read).cloned())
                    }
                    _ => return None,
                };
                Some(terms.place.iter().fold(finding, |finding, (file, line)| finding.at(file, *line)))
            })
            .collect()
    }
}

impl Rule {
    /// Allows calls from `callers`.
    pub fn allow(callers: impl IntoIterator<Item = PeerPattern>) -> Self {
        Self(Terms::default()).with_callers(callers)
    }

    /// Denies every call, until narrowed.
    pub fn deny() -> Self {
        Self(Terms { effect: Effect::Deny, ..Terms::default() })
    }

    /// Only calls from these.
    #[must_use]
    pub fn with_callers(mut self, callers: impl IntoIterator<Item = PeerPattern>) -> Self {
        self.0.callers = Some(callers.into_iter().collect());
        self
    }

    /// Only calls to these.
    #[must_use]
    pub fn with_callees(mut self, callees: impl IntoIterator<Item = PeerPattern>) -> Self {
        self.0.callees = Some(callees.into_iter().collect());
        self
    }

    /// Only these actions, by exact name.
    #[must_use]
    pub fn with_actions(mut self, actions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.actions = Some(actions.into_iter().map(Into::into).collect());
        self
    }

    /// Only these operations, by exact name.
    #[must_use]
    pub fn with_operations(mut self, operations: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.operations = Some(operations.into_iter().map(Into::into).collect());
        self
    }

    /// Only at this end of a call.
    #[must_use]
    pub fn with_direction(mut self, direction: Direction) -> Self {
        self.0.direction = Some(direction);
        self
    }

    /// The reason to state when this rule decides.
    #[must_use]
    pub fn with_reason(mut self, reason: impl Into<String>) -> Self {
        self.0.reason = Some(reason.into());
        self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Effect {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Terms {
    effect: Effect,
    #[serde(deserialize_with = "listed")]
    callers: Option<Vec<PeerPattern>>,
    #[serde(deserialize_with = "listed")]
    callees: Option<Vec<PeerPattern>>,
    #[serde(deserialize_with = "listed")]
    actions: Option<Vec<String>>,
    #[serde(deserialize_with = "listed")]
    operations: Option<Vec<String>>,
    direction: Option<Direction>,
    reason: Option<String>,
    #[serde(skip)]
    place: Option<(String, u32)>,
}

/// The keys of the input that rules read.
#[derive(Deserialize)]
struct Call {
    direction: Direction,
    caller_spiffe_id: SpiffeId,
    callee_spiffe_id: SpiffeId,
    operation: String,
    action: String,
}

impl Terms {
    /// The first key that does not fit, and the key of the input that it reads.
    fn misfit(&self, input: &PolicyInput) -> Option<(&'static str, &'static str)> {
        let covers = |patterns: &Option<Vec<PeerPattern>>, id: &SpiffeId| {
            patterns.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(id)))
        };
        let names = |names: &Option<Vec<String>>, wanted: &str| {
            names.as_ref().is_none_or(|names| names.iter().any(|name| name == wanted))
        };
        if self.direction.is_some_and(|direction| direction != input.direction()) {
            Some(("direction", "direction"))
        } else if !names(&self.actions, input.action()) {
            Some(("actions", "action"))
        } else if !names(&self.operations, input.operation()) {
            Some(("operations", "operation"))
        } else if !covers(&self.callers, input.caller()) {
            Some(("callers", "caller_spiffe_id"))
        } else if !covers(&self.callees, input.callee()) {
            Some(("callees", "callee_spiffe_id"))
        } else {
            None
        }
    }
}

#[doc(hidden)]
impl TryFrom<Terms> for Rule {
    type Error = String;

    fn try_from(terms: Terms) -> Result<Self, String> {
        let lengths = [
            ("callers", terms.callers.as_ref().map(Vec::len)),
            ("callees", terms.callees.as_ref().map(Vec::len)),
            ("actions", terms.actions.as_ref().map(Vec::len)),
            ("operations", terms.operations.as_ref().map(Vec::len)),
        ];
        if let Some((key, _)) = lengths.iter().find(|(_, length)| *length == Some(0)) {
            return Err(format!("`{key}` is empty, so the rule would fit no call"));
        }
        if terms.effect == Effect::Allow && terms.callers.is_none() {
            return Err("an allow rule must name its `callers`; `spiffe://*/**` is everyone".to_owned());
        }
        if let Some(name) =
            terms.actions.iter().chain(&terms.operations).flatten().find(|name| name.contains('*'))
        {
            return Err(format!(
                "{name:?}: actions and operations are exact names; leave the key out to mean any"
            ));
        }
        Ok(Self(terms))
    }
}

/// A key whose members were all commented out is an empty list, not the absence of a condition.
fn listed<'de, D, T>(deserializer: D) -> Result<Option<Vec<T>>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de>,
{
    Option::<Vec<T>>::deserialize(deserializer).map(|list| Some(list.unwrap_or_default()))
}
