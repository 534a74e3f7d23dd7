use rcgen::{CertificateParams, CustomExtension, SanType};
use weave_identity::VerifyError;

use crate::{
    pki::{Authority, Leaf, as_issued, uri},
    verifier::trusting,
};

const URI: u8 = 0x86;
const DNS: u8 = 0x82;

type Names<'a> = &'a [(u8, &'a str)];

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = u8::try_from(contents.len()).unwrap();
    [&[tag][..], if length < 128 { &[] } else { &[0x81] }, &[length], contents].concat()
}

fn constrained(permitted: Names<'_>, excluded: Names<'_>) -> impl FnOnce(&mut CertificateParams) {
    let lists = [(0xa0, permitted), (0xa1, excluded)].into_iter().filter(|(_, names)| !names.is_empty());
    let subtree = |&(tag, name): &(u8, &str)| der(0x30, &der(tag, name.as_bytes()));
    let lists = lists.flat_map(|(tag, names)| der(tag, &Vec::from_iter(names.iter().flat_map(subtree))));
    let mut extension = CustomExtension::from_oid_content(&[2, 5, 29, 30], der(0x30, &Vec::from_iter(lists)));
    extension.set_criticality(true);
    move |params| params.custom_extensions.push(extension)
}

#[track_caller]
fn passes(root: &Authority, leaf: &Leaf) -> bool {
    match trusting(root, None).verify(&leaf.chain) {
        Ok(peer) => peer.chain() == leaf.chain,
        Err(VerifyError::Untrusted { problem, .. }) if problem.contains("name constraints") => false,
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn a_root_or_an_intermediate_signs_only_for_the_hosts_that_its_constraints_allow() {
    let long = format!("{}.example", "a".repeat(130));
    let cases: &[(Names<'_>, Names<'_>, bool)] = &[
        (&[(URI, "example.org")], &[], true),
        (&[(URI, "other.org"), (URI, &long), (URI, "EXAMPLE.org")], &[], true),
        (&[(URI, ".org")], &[(URI, ".example.org"), (URI, "ample.org")], true),
        (&[(URI, "")], &[], true),
        (&[], &[(URI, "other.org")], true),
        (&[(URI, "other.org")], &[], false),
        (&[(URI, "org")], &[], false),
        (&[(URI, "ample.org")], &[], false),
        (&[(URI, ".example.org")], &[], false),
        (&[(URI, ".org")], &[(URI, "example.org")], false),
        (&[], &[(URI, ".ORG")], false),
        (&[], &[(URI, "")], false),
        // What is not a host permits nothing, and may be meant to exclude anything.
        (&[(URI, "spiffe://example.org")], &[], false),
        (&[], &[(URI, "spiffe://example.org")], false),
        (&[], &[(URI, "example.org.")], false),
    ];
    for &(permitted, excluded, is_allowed) in cases {
        let (plain, root) = (Authority::root(as_issued), Authority::root(constrained(permitted, excluded)));
        let issuer = plain.intermediate(constrained(permitted, excluded));
        let verdicts = [
            passes(&root, &root.leaf(as_issued)),
            passes(&root, &root.intermediate(as_issued).leaf(as_issued)),
            passes(&plain, &issuer.leaf(as_issued)),
            passes(&plain, &issuer.intermediate(constrained(&[(URI, "example.org")], &[])).leaf(as_issued)),
        ];
        assert_eq!(verdicts, [is_allowed; 4], "{permitted:?} {excluded:?}");
    }
}

#[test]
fn the_constraints_hold_for_intermediates_too_and_so_do_those_of_other_kinds() {
    let root = Authority::root(as_issued);
    let issuer = root.intermediate(constrained(&[(URI, "example.org"), (DNS, "example.org")], &[]));
    for (domain, is_allowed) in [("example.org", true), ("other.org", false)] {
        let below =
            issuer.intermediate(|params| params.subject_alt_names.push(uri(&format!("https://{domain}/ca"))));
        assert_eq!(passes(&root, &below.leaf(as_issued)), is_allowed);
        let named =
            issuer.leaf(|params| params.subject_alt_names.push(SanType::DnsName(domain.try_into().unwrap())));
        assert_eq!(passes(&root, &named), is_allowed);
    }
}

#[test]
fn a_peer_cannot_shed_a_constraint_by_relabelling_it() {
    let root = Authority::root(as_issued);
    let leaf = root.intermediate(constrained(&[(URI, ".org")], &[(URI, "example.org")])).leaf(as_issued);
    let (real, mut forged) = (leaf.chain[1].clone(), leaf.chain[1].to_vec());
    let excluded = der(URI, b"example.org");
    let tag = forged.windows(excluded.len()).position(|bytes| bytes == excluded).unwrap();
    forged[tag] = 0x88;
    for issuers in
        [vec![forged.clone().into()], vec![forged.clone().into(), real.clone()], vec![real, forged.into()]]
    {
        trusting(&root, None).verify(&[&leaf.chain[..1], &issuers].concat()).unwrap_err();
    }
}
