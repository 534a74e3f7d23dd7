//! The files in `proto/` describe the same wire as the descriptors in other implementations.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};

use crate::harness::{Process, bytes, workspace_root};

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn workload_proto_matches_the_spiffe_package() {
    assert_same_wire("workload.proto", "spiffe._proto.workload_pb2").await;
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn a2a_proto_matches_the_sdk() {
    assert_same_wire("a2a.proto", "a2a.types.a2a_pb2").await;
}

async fn assert_same_wire(proto: &str, python_module: &str) {
    let files = protox::compile([proto], [workspace_root().join("proto")]).unwrap().file;
    let ours = facts(files.iter().find(|file| file.name() == proto).unwrap());
    let report = Process::start(Process::python("descriptor.py").arg(python_module)).report().await;
    let theirs = facts(&FileDescriptorProto::decode(&*bytes(&report["descriptor"])).unwrap());

    let (extra, missing): (Vec<_>, Vec<_>) =
        (ours.difference(&theirs).collect(), theirs.difference(&ours).collect());
    assert!(
        extra.is_empty() && missing.is_empty(),
        "only in {proto}: {extra:#?}\nonly in Python: {missing:#?}"
    );
}

/// One line for each thing that shows on the wire. Order, comments and options do not.
fn facts(file: &FileDescriptorProto) -> BTreeSet<String> {
    let mut facts = BTreeSet::from([format!("{} package {:?}", file.syntax(), file.package())]);
    for service in &file.service {
        facts.extend(service.method.iter().map(|method| {
            let input = (method.input_type(), method.client_streaming());
            let output = (method.output_type(), method.server_streaming());
            format!("rpc {}/{}: {input:?} -> {output:?}", service.name(), method.name())
        }));
    }
    add_types(&mut facts, "", &file.message_type, &file.enum_type);
    facts
}

fn add_types(
    facts: &mut BTreeSet<String>,
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
) {
    for item in enums {
        facts.extend(
            item.value
                .iter()
                .map(|value| format!("enum {scope}.{}.{} = {}", item.name(), value.name(), value.number())),
        );
    }
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        facts.insert(format!("message {name}"));
        facts.extend(message.field.iter().map(|field| {
            let oneof = field.oneof_index.map(|index| message.oneof_decl[index as usize].name());
            let kind = (field.label(), field.r#type(), field.type_name(), oneof);
            format!("field {name}.{} = {}: {kind:?}", field.name(), field.number())
        }));
        add_types(facts, &name, &message.nested_type, &message.enum_type);
    }
}
