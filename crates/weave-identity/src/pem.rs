//! Reading PEM files, with errors that name the file. Everything here blocks.

use std::{
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::Path,
};

use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use zeroize::Zeroizing;

use crate::{IdentityError, certificate::Certificate};

const MAX_FILE_BYTES: u64 = 1024 * 1024;

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, IdentityError> {
    let certificates = CertificateDer::pem_slice_iter(read(path)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .map_err(|_| file_error(path, "a PEM section is cut short or damaged"))?;
    if certificates.is_empty() {
        return Err(file_error(path, "no PEM certificate found"));
    }
    for certificate in &certificates {
        Certificate::parse(certificate).map_err(|error| file_error(path, error))?;
    }
    Ok(certificates)
}

pub(crate) fn private_key(path: &Path) -> Result<Zeroizing<PrivateKeyDer<'static>>, IdentityError> {
    // The parser's own message can quote a line of the key.
    PrivateKeyDer::from_pem_slice(read(path)?.as_bytes())
        .map(Zeroizing::new)
        .map_err(|_| file_error(path, "no whole, unencrypted PEM private key (PKCS#8, SEC1 or PKCS#1) found"))
}

pub(crate) fn file_error(path: &Path, problem: impl Display) -> IdentityError {
    IdentityError::File { path: path.to_owned(), problem: problem.to_string() }
}

fn read(path: &Path) -> Result<Zeroizing<String>, IdentityError> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path).map_err(|error| file_error(path, error))?.is_file() {
        return Err(file_error(path, "not a regular file"));
    }
    let mut text = Zeroizing::new(String::new());
    let length = File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| file_error(path, error))?;
    if length as u64 > MAX_FILE_BYTES {
        return Err(file_error(path, format_args!("larger than {MAX_FILE_BYTES} bytes")));
    }
    // Joining files leaves byte-order marks in the middle too, where one would hide a certificate.
    Ok(Zeroizing::new(text.replace('\u{feff}', "")))
}
