use std::fs;

use xtask::{codegen, workspace_root};

#[test]
fn the_checked_in_code_matches_the_proto_files() {
    let stale = codegen::stale(workspace_root()).unwrap();
    assert!(stale.is_empty(), "run `cargo xtask codegen` to refresh {stale:?}");
}

#[test]
fn an_edited_proto_file_makes_its_output_stale() {
    let root = tempfile::tempdir().unwrap();
    let protos = root.path().join("proto");
    fs::create_dir(&protos).unwrap();
    for target in codegen::TARGETS {
        fs::copy(workspace_root().join("proto").join(target.proto), protos.join(target.proto)).unwrap();
    }
    codegen::run(root.path()).unwrap();
    assert!(codegen::stale(root.path()).unwrap().is_empty());

    let target = &codegen::TARGETS[0];
    let proto = protos.join(target.proto);
    fs::write(&proto, fs::read_to_string(&proto).unwrap() + "message Added {}\n").unwrap();
    assert_eq!(codegen::stale(root.path()).unwrap(), [target.output]);
}
