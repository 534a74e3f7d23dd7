//! The value of `--data`: JSON, or `@FILE`.

use std::{
    fs::File,
    io::{self, Read},
};

use serde_json::Value;

use crate::failure::{Failure, Kind};

const MAX_FILE_MIB: u64 = 16;

pub(crate) fn parse(argument: &str) -> Result<Value, Failure> {
    let Some(path) = argument.strip_prefix('@') else {
        return serde_json::from_str(argument).map_err(|error| {
            Failure::new(Kind::Usage, "--data is not JSON")
                .because(&error)
                .hint(r#"quote it for the shell, as in --data '{"a": 1}', or name a file with --data @FILE"#)
        });
    };
    let text = read(path).map_err(|error| {
        Failure::new(Kind::Usage, format!("cannot read {path}"))
            .because(&error)
            .hint(format!("--data @FILE takes a UTF-8 file of at most {MAX_FILE_MIB} MiB"))
    })?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Failure::new(Kind::Usage, format!("{path} is not JSON"))
            .because(&error)
            .hint("the file must hold one JSON value, with no comments")
    })
}

/// A text file of bounded size.
pub(crate) fn read(path: &str) -> io::Result<String> {
    let mut file = File::open(path)?.take((MAX_FILE_MIB << 20) + 1);
    let text = io::read_to_string(&mut file);
    if file.limit() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { text }
}
