#![cfg(test)]
#![cfg(target_os = "linux")]
//! Each way in which a file is written or replaced. `open_for` goes by events alone, as for another user's writer.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process,
};

use tempfile::TempDir;
use weave_watch::{WriteWatch, writers};

fn watched() -> (WriteWatch, PathBuf, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("file");
    fs::write(&path, "old").unwrap();
    (WriteWatch::new([&path]), path, dir)
}

#[test]
fn a_file_is_open_from_its_truncation_or_creation_to_its_close() {
    for is_new in [false, true] {
        let (mut watch, path, _dir) = watched();
        assert!(!watch.poll() && watch.unfinished().is_none());
        if is_new {
            fs::remove_file(&path).unwrap();
        }
        let mut file = File::create(&path).unwrap();
        assert!(watch.poll() && watch.open_for(&path).is_some());
        file.write_all(b"half").unwrap();
        fs::read(&path).unwrap();
        fs::write(path.with_file_name("neighbour"), "whole").unwrap();
        assert!(watch.poll() && !watch.poll() && watch.open_for(&path).is_some());
        drop(file);
        assert!(watch.poll() && watch.unfinished().is_none());
    }
}

#[test]
fn a_write_through_another_name_is_seen() {
    let (mut watch, path, dir) = watched();
    fs::create_dir(dir.path().join("host")).unwrap();
    fs::hard_link(&path, dir.path().join("host/other")).unwrap();
    let file = File::create(dir.path().join("host/other")).unwrap();
    assert!(watch.poll() && watch.open_for(&path).is_some());
    drop(file);
    assert!(watch.poll() && watch.unfinished().is_none());
}

#[test]
fn a_rename_or_a_link_is_whole_at_once_though_the_old_file_is_still_written() {
    for is_rename in [true, false] {
        let (mut watch, path, _dir) = watched();
        let (mut old, next) = (File::create(&path).unwrap(), path.with_file_name("next"));
        fs::write(&next, "new").unwrap();
        if is_rename {
            fs::rename(&next, &path).unwrap();
        } else {
            fs::remove_file(&path).unwrap();
            fs::hard_link(&next, &path).unwrap();
        }
        old.write_all(b"late").unwrap();
        assert!(watch.poll() && watch.unfinished().is_none());
    }
}

#[test]
fn a_writer_is_found_though_another_has_closed_the_file_and_a_reader_is_not() {
    let (mut watch, path, _dir) = watched();
    let _reader = File::open(&path).unwrap();
    assert_eq!(writers([&*path]), []);
    let _writer = File::create(&path).unwrap();
    drop(File::options().append(true).open(&path).unwrap());
    watch.poll();
    assert_eq!(watch.unfinished(), Some(&*path));
    assert_eq!(writers([&*path]), [(&*path, process::id())]);
}

#[test]
fn a_change_that_no_event_explains_is_not_finished_at_once() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("later/file");
    let mut watch = WriteWatch::new([&path]);
    fs::create_dir(dir.path().join("later")).unwrap();
    fs::write(&path, "unseen").unwrap();
    assert!(watch.poll());
    assert_eq!(watch.unfinished(), Some(&*path));
}
