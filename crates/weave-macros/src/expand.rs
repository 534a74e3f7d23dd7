//! From an impl block to that block and its `impl Capabilities`.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Attribute, Error, ImplItem, ItemImpl, Path, Result, parse::Parser, parse_quote};

use crate::method::Method;

pub(crate) fn capabilities(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut block) = syn::parse2::<ItemImpl>(item.clone()) else {
        return refuse("`#[capabilities]` goes on an impl block", item);
    };
    // The block is kept after an error, so that its methods' callers add no errors of their own.
    let methods = take_methods(&mut block);
    let implementation = implement(arguments, &block, methods).unwrap_or_else(Error::into_compile_error);
    quote!(#block #implementation)
}

/// The block's own expansion removes every marker that it reads, so one that expands was not read.
pub(crate) fn stray_marker(item: TokenStream) -> TokenStream {
    refuse("`#[capability]` must be written directly on a method of a `#[capabilities]` impl block", item)
}

fn refuse(message: &str, item: TokenStream) -> TokenStream {
    let error = Error::new(Span::call_site(), message).into_compile_error();
    quote!(#error #item)
}

fn take_methods(block: &mut ItemImpl) -> Vec<Result<Method>> {
    let take = |item: &mut ImplItem| {
        let ImplItem::Fn(function) = item else { return None };
        let markers: Vec<_> = function.attrs.extract_if(.., |attribute| is_marker(attribute)).collect();
        match markers.as_slice() {
            [] => None,
            [marker] => Some(Method::new(function, marker)),
            [_, second, ..] => Some(Err(Error::new_spanned(second, "a method takes one `#[capability]`"))),
        }
    };
    block.items.iter_mut().filter_map(take).collect()
}

fn is_marker(attribute: &Attribute) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == "capability")
}

fn implement(arguments: TokenStream, block: &ItemImpl, methods: Vec<Result<Method>>) -> Result<TokenStream> {
    let weave = crate_path(arguments)?;
    if let Some((_, name, _)) = &block.trait_ {
        return Err(Error::new_spanned(name, "`#[capabilities]` goes on an inherent impl, not a trait's"));
    }
    let methods = methods.into_iter().collect::<Result<Vec<_>>>()?;
    if methods.is_empty() {
        return Err(Error::new_spanned(&block.self_ty, "no method in this block is marked `#[capability]`"));
    }
    for (index, method) in methods.iter().enumerate() {
        methods[..index].iter().try_for_each(|earlier| method.check_against(earlier))?;
    }

    let mut generics = block.generics.clone();
    if !generics.params.is_empty() {
        let shareable = parse_quote!(Self: ::core::marker::Send + ::core::marker::Sync + 'static);
        generics.make_where_clause().predicates.push(shareable);
    }
    let (parameters, _, bounds) = generics.split_for_impl();
    let owner = &block.self_ty;
    let this = syn::Ident::new("this", Span::mixed_site());
    let entries = methods.iter().map(|method| method.to_builder(&weave, &this));
    Ok(quote! {
        impl #parameters #weave::Capabilities for #owner #bounds {
            fn into_capabilities(self) -> ::std::vec::Vec<#weave::Capability> {
                let #this = ::std::sync::Arc::new(self);
                ::std::vec::Vec::from([#(#entries),*])
            }
        }
    })
}

fn crate_path(arguments: TokenStream) -> Result<Path> {
    let mut path = None;
    let parser = syn::meta::parser(|option| {
        if !option.path.is_ident("crate") || path.is_some() {
            return Err(option.error("`#[capabilities]` takes only `crate = path`, once"));
        }
        path = Some(option.value()?.parse()?);
        Ok(())
    });
    parser.parse2(arguments)?;
    Ok(path.unwrap_or_else(|| parse_quote!(::weave)))
}
