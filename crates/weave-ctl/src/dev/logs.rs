//! Cuts a process's output into lines of bounded length.

use std::io::{BufRead, BufReader, Read};

const LONGEST_LINE: usize = 16 << 10;

/// Returns when every writer has gone.
pub(super) fn each_line(log: impl Read, mut show: impl FnMut(&str)) {
    let (mut log, mut line, mut was_cut) = (BufReader::new(log), Vec::new(), false);
    loop {
        let room = (LONGEST_LINE - line.len()) as u64;
        if log.by_ref().take(room).read_until(b'\n', &mut line).is_err() || line.is_empty() {
            return;
        }
        let is_cut = line.len() == LONGEST_LINE && !line.ends_with(b"\n");
        // A character that the cut would halve goes with the next piece.
        let halved = line.utf8_chunks().last().filter(|_| is_cut).map_or(0, |chunk| chunk.invalid().len());
        let rest = line.split_off(line.len() - halved);
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_end_matches(['\r', '\n']);
        if !(was_cut && text.is_empty()) {
            show(text);
        }
        (line, was_cut) = (rest, is_cut);
    }
}
