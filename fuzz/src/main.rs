//! libFuzzer on the target that `WEAVE_FUZZ_TARGET` names.
#![no_main]

use std::{env, sync::LazyLock};

static TARGET: LazyLock<weave_fuzz::Target> =
    LazyLock::new(|| weave_fuzz::target(&env::var("WEAVE_FUZZ_TARGET").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
