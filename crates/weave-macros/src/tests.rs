use proc_macro2::TokenStream;
use quote::quote;

use crate::expand::{capabilities, stray_marker};

fn expansion_of(methods: TokenStream) -> String {
    capabilities(quote!(), quote!(impl Library { #methods })).to_string()
}

#[track_caller]
fn assert_refused(expansion: &str, message: &str) {
    assert!(expansion.contains("compile_error") && expansion.contains(message), "{expansion}");
    assert!(!expansion.contains("into_capabilities"), "{expansion}");
}

#[test]
fn a_bad_option_is_a_compile_error_that_names_it() {
    for (options, message) in [
        (quote!(peers = "spiffe://a/b"), "unknown option `peers`"),
        (quote!(audit = "loud"), "the audit level is"),
        (quote!(peer = []), "would restrict nobody"),
        (quote!(peer = 1), "expected string literal"),
        (quote!(name = "a", name = "b"), "`name` is given twice"),
        (quote!(audit = "error", audit = "debug"), "`audit` is given twice"),
        (quote!(default = false), "takes no value"),
    ] {
        let method = quote!(
            #[capability(#options)]
            async fn search(&self, _: Context) -> Result<()> {}
        );
        assert_refused(&expansion_of(method), message);
    }
}

#[test]
fn a_method_of_the_wrong_shape_is_a_compile_error_that_shows_the_right_one() {
    for (signature, message) in [
        (quote!(fn f(&self, _: Context) -> R), "must be async"),
        (quote!(async fn f(&mut self, _: Context) -> R), "takes `&self`"),
        (quote!(async fn f(self, _: Context) -> R), "takes `&self`"),
        (quote!(async fn f(self: Arc<Self>, _: Context) -> R), "takes `&self`"),
        (quote!(async fn f(_: Context) -> R), "takes `&self`"),
        (quote!(async fn f(&self) -> R), "takes a `Context`"),
        (quote!(async fn f(&self, _: Context, _: &str) -> R), "by value"),
        (quote!(async fn f(&self, _: Context, a: u8, b: u8) -> R), "takes one input"),
        (quote!(async fn f<T>(&self, _: Context, _: T) -> R), "cannot be generic"),
        (quote!(async fn f(&self, _: Context)), "returns a `Result`"),
    ] {
        let expansion = expansion_of(quote!(#[capability] #signature {}));
        assert_refused(&expansion, message);
        assert_refused(&expansion, "async fn(&self, Context, Input)");
    }
}

#[test]
fn two_methods_cannot_share_a_name_or_both_be_the_default() {
    let pair = |second| {
        expansion_of(quote! {
            #[capability(default)] async fn search(&self, _: Context) -> R {}
            #[capability(#second)] async fn find(&self, _: Context) -> R {}
        })
    };
    assert_refused(&pair(quote!(name = "search")), "`search` already has the name");
    assert_refused(&pair(quote!(default)), "`search` is already the default");
    assert!(!pair(quote!()).contains("compile_error"));
}

#[test]
fn a_second_marker_on_one_method_is_refused() {
    let method = quote! {
        #[capability]
        #[weave::capability(peer = "spiffe://a/b")]
        async fn search(&self, _: Context) -> R {}
    };
    assert_refused(&expansion_of(method), "takes one `#[capability]`");
}

#[test]
fn a_marker_that_the_block_does_not_read_is_left_to_fail_by_itself() {
    let expansion = expansion_of(quote! {
        #[capability] const LIMIT: u8 = 1;
        #[cfg_attr(unix, capability(peer = "spiffe://a/b"))]
        #[capability] async fn search(&self, _: Context) -> R {}
    });
    assert!(expansion.contains(&quote!(#[capability] const).to_string()), "{expansion}");
    assert!(expansion.contains(&quote!(capability(peer = "spiffe://a/b")).to_string()), "{expansion}");
    assert_refused(
        &stray_marker(quote!(
            const LIMIT: u8 = 1;
        ))
        .to_string(),
        "directly on a method",
    );
}

#[test]
fn only_an_inherent_impl_with_a_marked_method_is_accepted() {
    let method = quote!(
        #[capability]
        async fn search(&self, _: Context) -> R {}
    );
    for (arguments, item, message) in [
        (
            quote!(),
            quote!(
                struct Library;
            ),
            "goes on an impl block",
        ),
        (quote!(), quote!(impl Search for Library { #method }), "inherent impl"),
        (quote!(), quote!(impl Library { fn open() {} }), "no method in this block"),
        (quote!(peer = "spiffe://a/b"), quote!(impl Library { #method }), "takes only `crate = path`"),
    ] {
        assert_refused(&capabilities(arguments, item).to_string(), message);
    }
}

#[test]
fn the_crate_option_replaces_every_path_to_the_facade() {
    let item = quote!(impl Library { #[capability(audit = "error")] async fn f(&self, _: Context) -> R {} });
    let expansion = capabilities(quote!(crate = other), item).to_string();
    assert!(expansion.contains("other :: Capabilities") && !expansion.contains("weave"), "{expansion}");
}
