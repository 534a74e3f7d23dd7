//! One marked method, and the builder calls that register it.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{
    Attribute, Error, Expr, ExprLit, FnArg, Ident, ImplItemFn, Lit, LitStr, Path, Result, ReturnType,
    Signature, Type, ext::IdentExt, spanned::Spanned,
};

use crate::options::Options;

const SHAPE: &str = "`async fn(&self, Context, Input) -> Result<Output>`, where the input is optional";

pub(crate) struct Method {
    ident: Ident,
    name: LitStr,
    description: Option<String>,
    input: Option<Type>,
    conditions: Vec<Attribute>,
    options: Options,
}

impl Method {
    pub(crate) fn new(function: &ImplItemFn, marker: &Attribute) -> Result<Self> {
        let options = Options::parse(marker)?;
        let ident = function.sig.ident.clone();
        let own_name = || LitStr::new(&ident.unraw().to_string(), ident.span());
        let conditions = function.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        Ok(Self {
            name: options.name.clone().unwrap_or_else(own_name),
            description: options.description.as_ref().map(LitStr::value).or_else(|| doc_comment(function)),
            input: input_type(&function.sig)?,
            conditions: conditions.cloned().collect(),
            ident,
            options,
        })
    }

    pub(crate) fn check_against(&self, earlier: &Self) -> Result<()> {
        // Under `#[cfg]` the two may never exist together. If they do, the agent refuses to start.
        if !self.conditions.is_empty() || !earlier.conditions.is_empty() {
            return Ok(());
        }
        if self.name.value() == earlier.name.value() {
            let message = format!("`{}` already has the name {:?}", earlier.ident, self.name.value());
            return Err(Error::new(self.name.span(), message));
        }
        if self.options.default && earlier.options.default {
            let message = format!("`{}` is already the default capability", earlier.ident);
            return Err(Error::new(self.ident.span(), message));
        }
        Ok(())
    }

    /// An expression for the `Capability`. `this` is an `Arc<Self>` in scope.
    pub(crate) fn to_builder(&self, weave: &Path, this: &Ident) -> TokenStream {
        let Self { ident, name, conditions, options: Options { peers, tags, .. }, .. } = self;
        let [context, input] = ["context", "input"].map(|name| Ident::new(name, Span::mixed_site()));
        let (parameter, argument) = match &self.input {
            Some(input_type) => (quote!(#input: #input_type), Some(&input)),
            None => (quote!(_: #weave::NoInput), None),
        };
        // Spanned, so that a type that does not fit is reported at its method.
        let capability = quote_spanned! {ident.span()=>
            #weave::Capability::new(#name, move |#context: #weave::Context, #parameter| {
                let #this = ::std::sync::Arc::clone(&#this);
                async move { Self::#ident(&#this, #context, #argument).await }
            })
        };
        let description = self.description.iter();
        let audit = self.options.audit.iter();
        let (version, resumes) = (self.options.version.iter(), &self.options.resumes);
        let durable = self.options.durable.then(|| quote!(.durable()));
        let default = self.options.default.then(|| quote!(.as_default()));
        quote! {
            #(#conditions)*
            {
                let #this = ::std::sync::Arc::clone(&#this);
                #capability
                    #(.description(#description))*
                    #(.peer(#peers))*
                    #(.tag(#tags))*
                    #(.audit(#weave::AuditLevel::#audit))*
                    #default
                    #durable
                    #(.version(#version))*
                    #(.resumes(#resumes))*
            }
        }
    }
}

fn input_type(signature: &Signature) -> Result<Option<Type>> {
    let misfit = |span, problem| Err(Error::new(span, format!("a capability {problem}: write {SHAPE}")));
    let name = signature.ident.span();
    if signature.asyncness.is_none() {
        return misfit(name, "must be async");
    }
    if !signature.generics.params.is_empty() {
        return misfit(signature.generics.span(), "cannot be generic");
    }
    match signature.receiver() {
        Some(receiver) if matches!(&*receiver.ty, Type::Reference(to) if to.mutability.is_none()) => {}
        Some(receiver) => return misfit(receiver.span(), "takes `&self`, since calls run concurrently"),
        None => return misfit(name, "takes `&self`"),
    }
    if matches!(signature.output, ReturnType::Default) {
        return misfit(name, "returns a `Result`");
    }
    let types = signature.inputs.iter().filter_map(|argument| match argument {
        FnArg::Typed(argument) => Some(&*argument.ty),
        FnArg::Receiver(_) => None,
    });
    let types: Vec<_> = types.collect();
    if let Some(borrowed) = types.iter().find(|given| matches!(given, Type::Reference(_))) {
        return misfit(borrowed.span(), "takes its context and input by value");
    }
    match types.as_slice() {
        [] => misfit(name, "takes a `Context` after `&self`"),
        [_] => Ok(None),
        [_, input] => Ok(Some((*input).clone())),
        [_, _, extra, ..] => misfit(extra.span(), "takes one input, so put its fields in a struct"),
    }
}

fn doc_comment(function: &ImplItemFn) -> Option<String> {
    let docs = function.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let lines = docs.filter_map(|attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
        _ => None,
    });
    let lines: Vec<_> = lines.map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned()).collect();
    Some(lines.join("\n").trim().to_owned()).filter(|text| !text.is_empty())
}
