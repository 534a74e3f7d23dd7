mod names;
mod review;

use std::ptr;

use async_trait::async_trait;
use serde::{Deserialize, Deserializer, de::IntoDeserializer};
use serde_json::Value;
use weave_id::{PeerPattern, SpiffeId};

#[cfg(feature = "rego")]
pub(crate) use self::review::DataNames;
pub use self::review::{AgentFacts, RuleFault};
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
    pub fn with_places(mut self, place: impl Fn(usize) -> Option<(String, u32)>) -> Self {
        self.0.iter_mut().enumerate().for_each(|(index, rule)| rule.0.place = place(index));
        self
    }

    fn mistake(&self) -> Option<&str> {
        self.0.iter().find_map(|rule| rule.0.mistake.as_deref())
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
        if let Some(mistake) = self.mistake() {
            Verdict::policy_error(mistake)
        } else if let Some(rule) = self.first(Effect::Deny, input) {
            Verdict::denied().with_fixed_reason(rule.reason.as_deref().unwrap_or("a rule denies this call"))
        } else if let Some(rule) = self.first(Effect::Allow, input) {
            Verdict::allow().with_fixed_reason(rule.reason.as_deref().unwrap_or("a rule allows this call"))
        } else {
            Verdict::denied().with_fixed_reason("no rule allows this call")
        }
    }

    fn changes(&self) -> Changes {
        Changes::never()
    }

    async fn health(&self) -> Result<(), String> {
        self.mistake().map_or(Ok(()), |mistake| Err(mistake.to_owned()))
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

    /// Only these actions, by exact name. A deny rule ignores case, and takes `-` for `_`.
    #[must_use]
    pub fn with_actions(mut self, actions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.actions = Some(actions.into_iter().map(Into::into).collect());
        self.0.mistake = self.0.resolve_actions().err().or(self.0.mistake);
        self
    }

    /// Only these operations, by their names in any dialect of A2A. Denying `SendMessage` denies the streamed send too.
    ///
    /// After a misspelled name the rules refuse every call, and [`Authorizer::health`] says why.
    #[must_use]
    pub fn with_operations(mut self, operations: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.operations = Some(operations.into_iter().map(Into::into).collect());
        self.0.mistake = self.0.resolve_operations().err().or(self.0.mistake);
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
    #[serde(deserialize_with = "any_case")]
    effect: Effect,
    #[serde(deserialize_with = "listed")]
    callers: Option<Vec<PeerPattern>>,
    #[serde(deserialize_with = "listed")]
    callees: Option<Vec<PeerPattern>>,
    #[serde(deserialize_with = "listed")]
    actions: Option<Vec<String>>,
    #[serde(deserialize_with = "listed")]
    operations: Option<Vec<String>>,
    #[serde(deserialize_with = "optional_any_case")]
    direction: Option<Direction>,
    reason: Option<String>,
    #[serde(skip)]
    place: Option<(String, u32)>,
    /// The operations that a deny rule lists among its actions.
    #[serde(skip)]
    operations_as_actions: Vec<&'static str>,
    /// What is wrong with a rule that was built in code, where it could not be refused.
    #[serde(skip)]
    mistake: Option<String>,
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
        if self.direction.is_some_and(|direction| direction != input.direction()) {
            Some(("direction", "direction"))
        } else if !self.fits_action(input.action(), input.operation()) {
            Some(("actions", "action"))
        } else if !self.operations.as_ref().is_none_or(|all| self.has_operation(all, input.operation())) {
            Some(("operations", "operation"))
        } else if !covers(&self.callers, input.caller()) {
            Some(("callers", "caller_spiffe_id"))
        } else if !covers(&self.callees, input.callee()) {
            Some(("callees", "callee_spiffe_id"))
        } else {
            None
        }
    }

    /// A deny rule is read widely and an allow rule narrowly, so that a slip lets nobody in.
    fn fits_action(&self, action: &str, operation: &str) -> bool {
        let is_wide = self.effect == Effect::Deny && action != operation;
        let fits = |name: &String| name == action || (is_wide && names::is_same_action(name, action));
        self.actions.as_ref().is_none_or(|names| names.iter().any(fits))
            || self.has_operation(&self.operations_as_actions, operation)
    }

    fn has_operation(&self, listed: &[impl AsRef<str>], operation: &str) -> bool {
        let is_also_send = self.effect == Effect::Deny && operation == names::STREAMED_SEND;
        listed.iter().any(|name| name.as_ref() == operation || (is_also_send && name.as_ref() == names::SEND))
    }

    fn resolve_operations(&mut self) -> Result<(), String> {
        for name in self.operations.iter_mut().flatten() {
            refuse_non_name(name)?;
            *name = names::operation(name, self.effect == Effect::Allow)?;
        }
        Ok(())
    }

    fn resolve_actions(&mut self) -> Result<(), String> {
        let actions = self.actions.as_deref().unwrap_or_default();
        if self.effect == Effect::Deny {
            self.operations_as_actions =
                actions.iter().filter_map(|action| names::operation_as_action(action)).collect();
        }
        actions.iter().try_for_each(|action| refuse_non_name(action))
    }
}

fn covers(patterns: &Option<Vec<PeerPattern>>, id: &SpiffeId) -> bool {
    patterns.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(id)))
}

fn refuse_non_name(name: &str) -> Result<(), String> {
    if name.contains('*') {
        return Err(format!(
            "{name:?}: actions and operations are exact names; leave the key out to mean any"
        ));
    }
    let is_stray = |c: char| matches!(c, ',' | ';' | '|' | '"' | '\u{200b}' | '\u{2018}'..='\u{201d}');
    if name.is_empty() || name.trim() != name || name.contains(is_stray) || name.contains(" - ") {
        return Err(format!("{name:?} is not one name; write a list such as [read, write]"));
    }
    Ok(())
}

impl TryFrom<Terms> for Rule {
    type Error = String;

    fn try_from(mut terms: Terms) -> Result<Self, String> {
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
        terms.resolve_actions()?;
        terms.resolve_operations()?;
        let misses =
            |operation: &String| names::is_own_action(operation) && !terms.fits_action(operation, operation);
        if terms.effect == Effect::Deny
            && let Some(operation) = terms.operations.iter().flatten().find(|operation| misses(operation))
        {
            return Err(format!(
                "`{operation}` concerns no capability, so beside `actions` it would fit no call; give it a rule of \
                 its own"
            ));
        }
        Ok(Self(terms))
    }
}

/// A key whose members were all commented out is an empty list, not the absence of a condition.
fn listed<'de, D, T>(deserializer: D) -> Result<Option<Vec<T>>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Option::<Vec<T>>::deserialize(deserializer).map(|list| Some(list.unwrap_or_default()))
}

fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(deserializer)?.trim().to_ascii_lowercase().into_deserializer())
}

fn optional_any_case<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Direction>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|word| any_case(word.into_deserializer())).transpose()
}
