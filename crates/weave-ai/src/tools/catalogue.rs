//! The tools that one loop offers, under names that a model can use.

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weave_agent::{Context, FoundAgent, FoundCapability, Result, Search};
use wildmatch::WildMatch;

use super::servers;
use crate::{Ai, AiError, ToolServer, Tools, journal::label, model::ToolSpec, schema::ObjectSchema};

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_CHARACTERS: usize = 1024;
const MAX_TYPOS: usize = 2;

pub(crate) struct Catalogue(pub(crate) Vec<Tool>);

pub(crate) struct Tool {
    pub(crate) offer: Offer,
    pub(crate) schema: ObjectSchema,
    is_schema_shown: bool,
}

/// A tool as the journal keeps it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    /// What the model calls it.
    pub(crate) name: String,
    /// The agent or the server, by the name that the operator knows.
    pub(crate) owner: String,
    /// `None` for a tool server.
    pub(crate) agent_id: Option<String>,
    pub(crate) capability: String,
    pub(crate) description: String,
    schema: Value,
    /// Marks for approval that name no tool, and nearly name this one.
    #[serde(skip)]
    mistyped_marks: Vec<String>,
}

impl Catalogue {
    /// One step, so that a replay offers the same tools under the same names.
    pub(crate) async fn gather(ctx: &Context, ai: &Ai, tools: &Tools, label: &str) -> Result<Self> {
        let finding = async {
            let servers =
                ai.tool_servers.iter().map(|server| offers_of_server(ctx, &**server, &tools.search));
            let (agents, servers) = futures::join!(ctx.callable(&tools.search), try_join_all(servers));
            let offers = servers?.into_iter().flatten().chain(offers_of_agents(agents?));
            Ok(Self::of(offers, tools.max_tools).0.into_iter().map(|tool| tool.offer).collect::<Vec<_>>())
        };
        let step = format!("tools {label} {}", self::label(&json!(tools.search).to_string()));
        let mut catalogue = Self::of(ctx.step(&step, |_| Box::pin(finding)).await?, usize::MAX);
        for (mark, _) in ai.tools.approvals.iter().chain(&tools.approvals) {
            if catalogue.0.iter().all(|tool| !tool.offer.fits(mark)) {
                tracing::warn!(mark, "no tool that is offered fits this mark for approval; is it mistyped?");
                // An approval too many does less harm than one too few.
                for tool in catalogue.0.iter_mut().filter(|tool| tool.offer.nearly_fits(mark)) {
                    tool.offer.mistyped_marks.push(mark.clone());
                }
            }
        }
        for tool in &mut catalogue.0 {
            tool.is_schema_shown = !tools.is_lazy || !tool.schema.has_members();
        }
        Ok(catalogue)
    }

    /// Leaves out a tool whose schema cannot be checked.
    pub(crate) fn of(offers: impl IntoIterator<Item = Offer>, max_tools: usize) -> Self {
        let mut catalogue = Self(Vec::new());
        for mut offer in offers {
            if catalogue.0.len() == max_tools {
                tracing::warn!("only the first {max_tools} tools are offered; narrow the filters");
                break;
            }
            if offer.name.len() > MAX_NAME_BYTES || catalogue.get(&offer.name).is_some() {
                let distinct = label(&json!([offer.agent_id, offer.owner, offer.capability]).to_string());
                let start = offer.name.len().saturating_sub(MAX_NAME_BYTES - distinct.len() - 2);
                offer.name = format!("_{}_{distinct}", &offer.name[start..]);
            }
            match ObjectSchema::new(offer.schema.clone(), "input") {
                Ok(_) if catalogue.get(&offer.name).is_some() => {}
                Ok(schema) => catalogue.0.push(Tool { offer, schema, is_schema_shown: true }),
                Err(problem) => tracing::warn!(tool = offer.name, problem, "a tool is left out"),
            }
        }
        catalogue
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Tool> {
        self.0.iter().find(|tool| tool.offer.name == name)
    }

    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        let spec = |Tool { offer, schema, is_schema_shown }: &Tool| ToolSpec {
            name: offer.name.clone(),
            description: offer.description.clone(),
            schema: match is_schema_shown {
                true => schema.schema.clone(),
                false => json!({"type": "object", "properties": {}}),
            },
        };
        self.0.iter().map(spec).collect()
    }

    pub(super) fn hides_schema_of(&self, name: &str) -> bool {
        self.get(name).is_some_and(|tool| !tool.is_schema_shown)
    }

    pub(super) fn reveal(&mut self, name: &str) {
        self.0.iter_mut().filter(|tool| tool.offer.name == name).for_each(|tool| tool.is_schema_shown = true);
    }
}

impl Offer {
    /// Whether an approval's mark means this tool.
    pub(super) fn fits(&self, mark: &str) -> bool {
        let pattern = WildMatch::new(&normalized(mark));
        self.mistyped_marks.iter().any(|mistyped| mistyped == mark)
            || self.names().any(|name| pattern.matches(&name))
    }

    fn nearly_fits(&self, mark: &str) -> bool {
        let mark = normalized(mark);
        // A star stands for any owner, or for any capability.
        let (any_owner, any_capability) = (mark.strip_prefix("*/"), mark.strip_suffix("/*"));
        let is_near = |a: &str, b: &str| strsim::osa_distance(a, b) <= MAX_TYPOS.min(a.len() / 3);
        self.names().any(|name| is_near(any_owner.unwrap_or(&mark), &name))
            || any_capability.is_some_and(|owner| is_near(owner, &normalized(&self.owner)))
    }

    /// What a mark may call it.
    fn names(&self) -> impl Iterator<Item = String> {
        let Self { name, owner, agent_id, capability, .. } = self;
        let paths = agent_id.iter().chain([owner]).map(move |owner| format!("{owner}/{capability}"));
        paths.chain([name.clone(), capability.clone()]).map(|name| normalized(&name))
    }

    pub(crate) fn new(owner: &str, agent_id: Option<&str>, capability: FoundCapability) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name = format!("{}__{}", owner.trim_start_matches("spiffe://"), capability.name);
        Self {
            name: name.chars().map(plain).collect(),
            owner: owner.into(),
            agent_id: agent_id.map(Into::into),
            capability: capability.name,
            description: capability.description.chars().take(MAX_DESCRIPTION_CHARACTERS).collect(),
            // An agent that is not built on Weave states no schema, and reads text.
            schema: capability.input_schema.unwrap_or_else(|| json!({"type": "string"})),
            mistyped_marks: Vec::new(),
        }
    }
}

fn normalized(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

pub(crate) fn offers_of_agents(agents: Vec<FoundAgent>) -> impl Iterator<Item = Offer> {
    agents.into_iter().flat_map(|FoundAgent { id, name, capabilities, .. }| {
        capabilities.into_iter().map(move |capability| Offer::new(&name, Some(id.as_str()), capability))
    })
}

async fn offers_of_server(ctx: &Context, server: &dyn ToolServer, search: &Search) -> Result<Vec<Offer>> {
    let tools = servers::offered(ctx, server, search).await.map_err(AiError::raise)?;
    Ok(tools.into_iter().map(|tool| Offer::new(server.name(), None, tool)).collect())
}
