//! What any ID that a caller chooses must be like.

use crate::Error;

const MAX_ID_BYTES: usize = 256;

pub(crate) fn check_id(field: &str, id: &str) -> Result<(), Error> {
    match id.len() {
        0 => Err(Error::invalid_field(field, "is required")),
        length if length > MAX_ID_BYTES => {
            Err(Error::invalid_field(field, format!("is over {MAX_ID_BYTES} bytes")))
        }
        _ if id.contains(char::is_control) => Err(Error::invalid_field(field, "holds a control character")),
        _ => Ok(()),
    }
}
