//! What the verifier finds, and what it bears with.

use std::fs;

use weave_authz::{AuditFaultKind::*, AuditVerifier};

use super::ledger::{Key, Ledger, every, fill, key, rechain, verify, verify_with};
use crate::fixtures::agent;

/// Its last line is a checkpoint.
fn signed_lines(records: usize, per_checkpoint: u64) -> Vec<String> {
    let ledger = Ledger::new();
    let log = ledger.open(every(per_checkpoint));
    fill(&log, records);
    log.checkpoint().unwrap();
    ledger.lines()
}

#[test]
fn any_one_change_is_found_and_its_record_named() {
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lines = signed_lines(random.usize(3..25), random.u64(1..9));
        let honest = verify(lines.join("\n"));
        assert!(honest.is_intact() && honest.uncovered == 0, "seed {seed}: {honest:?}");

        // The loss of the last line takes an anchor to show.
        let index = random.usize(..lines.len() - 1);
        let later = random.usize(index + 1..lines.len());
        let (kind, named) = match seed % 6 {
            0 => {
                let places: Vec<_> = lines[index].char_indices().collect();
                let (at, old) = places[random.usize(..places.len())];
                let new = std::iter::repeat_with(|| random.char('!'..='~')).find(|new| *new != old).unwrap();
                lines[index].replace_range(at..at + old.len_utf8(), &new.to_string());
                (Edited, index)
            }
            1 => {
                lines[index] = lines[index].replace(r#""level":"info""#, r#""level":"debug""#);
                rechain(&mut lines[..=index]);
                (Edited, index)
            }
            2 => {
                lines.drain(index..later);
                (Removed, index)
            }
            3 => {
                lines.swap(index, later);
                (Reordered, index)
            }
            4 => {
                lines[index..=later].rotate_left(1);
                (Reordered, index)
            }
            _ => {
                lines.insert(later, lines[index].clone());
                (Inserted, index)
            }
        };
        let faults = verify(lines.join("\n")).faults;
        let names_it =
            |records: Option<(u64, u64)>| records.is_some_and(|(first, _)| first == named as u64 + 1);
        let is_found = faults.iter().any(|fault| fault.kind == kind && names_it(fault.records));
        assert!(is_found, "seed {seed}: record {} is not {kind:?} in {faults:#?}", named + 1);
    }
}

#[test]
fn a_history_that_is_hashed_anew_fails_its_signatures() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lines = signed_lines(random.usize(3..25), random.u64(1..9));
        let index = random.usize(..lines.len() - 1);
        match seed % 3 {
            0 => lines[index] = lines[index].replace(r#""level":"info""#, r#""level":"debug""#),
            1 => drop(lines.remove(index)),
            _ => lines.swap(index, index + 1),
        }
        rechain(&mut lines);
        let faults = verify(lines.join("\n")).faults;
        assert!(faults.iter().any(|fault| fault.kind == Edited), "seed {seed}: {faults:#?}");
    }
}

#[test]
fn a_line_torn_at_any_byte_is_no_fault_and_the_chain_goes_on_after_it() {
    let lines = signed_lines(3, 2);
    let (whole, last) = (lines[..3].join("\n") + "\n", lines[3].as_bytes());
    for length in 1..last.len() {
        let ledger = Ledger::new();
        fs::write(&ledger.path, [whole.as_bytes(), &last[..length]].concat()).unwrap();
        let report = ledger.verify();
        assert!(
            report.is_intact() && report.records == 3 && report.torn[0].line == 4,
            "{length}: {report:?}"
        );
        fill(&ledger.open(every(1)), 1);
        let report = ledger.verify();
        assert!(report.is_intact() && (report.records, report.uncovered) == (5, 0), "{length}: {report:?}");
    }
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let report = verify(format!("\u{feff}{}\r\n\r\n", signed_lines(4, 2).join("\r\n")));
    assert_eq!((report.fault_count, report.records, report.checkpoints, report.uncovered), (0, 6, 2, 0));
}

#[test]
fn a_lost_end_shows_only_against_an_anchor() {
    let lines = signed_lines(4, 2);
    let (anchor, key) = (verify(lines.join("\n")).anchor.unwrap(), key());
    let anchored = |lines: &[String]| verify_with(AuditVerifier::new(&key).anchor(&anchor), lines.join("\n"));
    assert!(verify(lines[..3].join("\n")).is_intact() && anchored(&lines).is_intact());
    assert_eq!(anchored(&lines[..3]).faults[0].kind, Removed);
}

#[test]
fn another_signer_is_not_believed() {
    let report = verify_with(AuditVerifier::new(&Key(agent("planner"))), signed_lines(2, 2).join("\n"));
    assert_eq!((report.faults[0].kind, report.checkpoints, report.uncovered), (Untrusted, 0, 3));
}

#[test]
fn a_capture_may_hold_other_lines_and_several_chains() {
    let pairs = signed_lines(4, 2).into_iter().zip(signed_lines(4, 2));
    let capture: String = pairs.map(|(one, other)| format!("{one}\n{{\"message\":1}}\n{other}\n")).collect();
    assert_eq!(verify(&capture).faults[0].kind, Inserted);
    let report = verify_with(AuditVerifier::new(&key()).mixed(true), &capture);
    assert_eq!((report.fault_count, report.chains, report.other_lines, report.uncovered), (0, 2, 6, 0));
}

#[test]
fn what_is_added_behind_a_running_writer_is_never_signed() {
    let ledger = Ledger::new();
    let log = ledger.open(every(100));
    fill(&log, 2);
    let mut lines = ledger.lines();
    lines.push(lines[1].clone());
    rechain(&mut lines);
    fs::write(&ledger.path, lines.join("\n") + "\n").unwrap();
    fill(&log, 2);
    log.checkpoint().unwrap();
    let report = ledger.verify();
    assert_eq!((report.fault_count, report.uncovered), (0, 1));
}

#[test]
fn unsigned_records_that_are_rewritten_behind_a_running_writer_are_found() {
    let ledger = Ledger::new();
    let log = ledger.open(every(100));
    fill(&log, 2);
    let mut lines = ledger.lines();
    lines.insert(0, lines[1].clone());
    rechain(&mut lines);
    fs::write(&ledger.path, lines.join("\n") + "\n").unwrap();
    log.checkpoint().unwrap();
    assert_eq!(ledger.verify().faults[0].kind, Edited);
}
