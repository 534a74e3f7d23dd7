//! Reading PEM, with errors that name the file and the line. Everything here blocks.
//!
//! The usual parsers pass over a block whose first line is not just as they expect it. Here the blocks are found
//! first, so that each is either read or reported.

use std::{
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::Path,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use zeroize::Zeroizing;

use crate::{IdentityError, certificate::Certificate};

/// For the files that are read again and again.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Room for decades of daily roots.
const MAX_COLLECTION_BYTES: u64 = 16 << 20;
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

struct Block<'a> {
    line: usize,
    label: &'a str,
    base64: Zeroizing<String>,
}

/// Every certificate in a PEM file, of which there must be one at least. This blocks.
///
/// Comments, keys and other blocks that hold no certificate are passed over. A damaged block is an error.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, IdentityError> {
    certificates_within(path, MAX_COLLECTION_BYTES)
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, IdentityError> {
    certificates_within(path, MAX_FILE_BYTES)
}

fn certificates_within(path: &Path, max_bytes: u64) -> Result<Vec<CertificateDer<'static>>, IdentityError> {
    let text = read(path, max_bytes)?;
    let certificates = blocks(&text)
        .and_then(|blocks| blocks.iter().filter_map(Block::certificate).collect::<Result<Vec<_>, _>>())
        .map_err(|problem| file_error(path, problem))?;
    if certificates.is_empty() {
        return Err(file_error(path, "no PEM certificate found"));
    }
    Ok(certificates)
}

/// A certificate as a PEM block.
pub fn certificate_pem(certificate: &CertificateDer<'_>) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("{BEGIN}CERTIFICATE{DASHES}\n{lines}{END}CERTIFICATE{DASHES}\n")
}

pub(crate) fn private_key(path: &Path) -> Result<Zeroizing<PrivateKeyDer<'static>>, IdentityError> {
    const NONE: &str = "no whole, unencrypted PEM private key (PKCS#8, SEC1 or PKCS#1) found";
    let text = read(path, MAX_FILE_BYTES)?;
    let blocks = blocks(&text).map_err(|problem| file_error(path, format_args!("{NONE}: {problem}")))?;
    // The parser's own message can quote a line of the key.
    blocks
        .iter()
        .find_map(|block| block.decode(block.label))
        .map(Zeroizing::new)
        .ok_or(file_error(path, NONE))
}

pub(crate) fn file_error(path: &Path, problem: impl Display) -> IdentityError {
    IdentityError::File { path: path.to_owned(), problem: problem.to_string() }
}

impl Block<'_> {
    /// `None` for a block of another kind.
    fn certificate(&self) -> Option<Result<CertificateDer<'static>, String>> {
        let Self { line, label, .. } = self;
        match *label {
            "CERTIFICATE" | "X509 CERTIFICATE" => Some(
                self.decode("CERTIFICATE")
                    .filter(|der: &CertificateDer<'_>| Certificate::parse(der).is_ok())
                    .ok_or_else(|| format!("line {line}: the certificate is malformed")),
            ),
            _ if label.to_ascii_uppercase().ends_with("CERTIFICATE") || matches!(*label, "PKCS7" | "CMS") => {
                Some(Err(format!("line {line}: {label:?} cannot be read; convert it to CERTIFICATE blocks")))
            }
            _ => None,
        }
    }

    fn decode<T: PemObject>(&self, label: &str) -> Option<T> {
        let parts = [BEGIN, label, DASHES, "\n", &self.base64, "\n", END, label, DASHES];
        T::from_pem_slice(Zeroizing::new(parts.concat()).as_bytes()).ok()
    }
}

fn blocks(text: &str) -> Result<Vec<Block<'_>>, String> {
    let damaged = |line: usize| format!("line {line}: a PEM section is cut short or damaged");
    let (mut blocks, mut open) = (Vec::new(), None::<Block<'_>>);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, mut line) in (1..).zip(lines) {
        if line.contains('\0') {
            return Err(format!("line {number}: this is binary or UTF-16, and not PEM text"));
        }
        // What follows a marker counts as a line of its own, since files get joined with no newline.
        loop {
            line = line.trim();
            let marker = |start| line.strip_prefix(start).and_then(|rest: &str| rest.split_once(DASHES));
            match (&mut open, marker(BEGIN), marker(END)) {
                (None, Some((label, rest)), _) => {
                    open = Some(Block { line: number, label, base64: Zeroizing::default() });
                    line = rest;
                }
                (Some(block), _, Some((label, rest))) if label == block.label => {
                    blocks.extend(open.take());
                    line = rest;
                }
                (Some(block), ..) if line.contains(DASHES) => return Err(damaged(block.line)),
                (Some(block), ..) => break block.base64.push_str(line),
                (None, ..) if is_broken_marker(line) => return Err(damaged(number)),
                (None, ..) => break,
            }
        }
    }
    open.map_or(Ok(blocks), |block| Err(damaged(block.line)))
}

/// Whether a line outside any block is left from one. A block can be turned off with `#` before each line.
fn is_broken_marker(line: &str) -> bool {
    let signs = ["--BEGIN", "--END", "BEGIN CERTIFICATE", "END CERTIFICATE"];
    let is_cut = line.len() > DASHES.len() && BEGIN.starts_with(line);
    is_cut || !line.starts_with('#') && signs.iter().any(|sign| line.contains(sign))
}

fn read(path: &Path, max_bytes: u64) -> Result<Zeroizing<String>, IdentityError> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path).map_err(|error| file_error(path, error))?.is_file() {
        return Err(file_error(path, "not a regular file"));
    }
    let mut bytes = Zeroizing::new(Vec::new());
    let length = File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| file_error(path, error))?;
    if length as u64 > max_bytes {
        return Err(file_error(path, format_args!("larger than {max_bytes} bytes")));
    }
    // Joining files leaves byte-order marks in the middle too.
    Ok(Zeroizing::new(String::from_utf8_lossy(&bytes).replace('\u{feff}', "")))
}
