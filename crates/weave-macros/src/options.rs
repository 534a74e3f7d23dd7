//! What is written inside `#[capability(...)]`.

use syn::{Attribute, Error, Ident, LitStr, Meta, Result, Token, meta::ParseNestedMeta, token::Bracket};

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) name: Option<LitStr>,
    pub(crate) description: Option<LitStr>,
    pub(crate) peers: Vec<LitStr>,
    pub(crate) tags: Vec<LitStr>,
    /// A variant of `AuditLevel`.
    pub(crate) audit: Option<Ident>,
    pub(crate) default: bool,
    pub(crate) durable: bool,
    pub(crate) version: Option<LitStr>,
    pub(crate) resumes: Vec<LitStr>,
}

impl Options {
    pub(crate) fn parse(marker: &Attribute) -> Result<Self> {
        let mut options = Self::default();
        if !matches!(marker.meta, Meta::Path(_)) {
            marker.parse_nested_meta(|option| options.read(&option))?;
        }
        Ok(options)
    }

    fn read(&mut self, option: &ParseNestedMeta<'_>) -> Result<()> {
        let key = option.path.require_ident()?.to_string();
        let repeated = match key.as_str() {
            "name" => self.name.replace(option.value()?.parse()?).is_some(),
            "description" => self.description.replace(option.value()?.parse()?).is_some(),
            "version" => self.version.replace(option.value()?.parse()?).is_some(),
            "resumes" => {
                self.resumes.extend(texts(option)?);
                false
            }
            "audit" => self.audit.replace(audit_level(&option.value()?.parse()?)?).is_some(),
            "default" if option.input.peek(Token![=]) => return Err(option.error("`default` takes no value")),
            "durable" if option.input.peek(Token![=]) => return Err(option.error("`durable` takes no value")),
            "durable" => std::mem::replace(&mut self.durable, true),
            "default" => std::mem::replace(&mut self.default, true),
            "peer" => {
                let patterns = texts(option)?;
                if patterns.is_empty() {
                    return Err(option.error("an empty `peer` list would restrict nobody; name a pattern"));
                }
                self.peers.extend(patterns);
                false
            }
            "tags" => {
                self.tags.extend(texts(option)?);
                false
            }
            _ => {
                let known = "`name`, `description`, `peer`, `tags`, `audit`, `default`, `durable`, `version` or `resumes`";
                return Err(option.error(format!("unknown option `{key}`; expected {known}")));
            }
        };
        if repeated { Err(option.error(format!("`{key}` is given twice"))) } else { Ok(()) }
    }
}

/// `= "a"` or `= ["a", "b"]`.
fn texts(option: &ParseNestedMeta<'_>) -> Result<Vec<LitStr>> {
    let value = option.value()?;
    if !value.peek(Bracket) {
        return Ok(vec![value.parse()?]);
    }
    let members;
    syn::bracketed!(members in value);
    Ok(members.parse_terminated(|member| member.parse(), Token![,])?.into_iter().collect())
}

fn audit_level(text: &LitStr) -> Result<Ident> {
    let variant = match text.value().as_str() {
        "debug" => "Debug",
        "info" => "Info",
        "warning" => "Warning",
        "error" => "Error",
        _ => return Err(Error::new(text.span(), "the audit level is `debug`, `info`, `warning` or `error`")),
    };
    Ok(Ident::new(variant, text.span()))
}
