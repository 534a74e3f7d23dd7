//! Keycloak, from Maven's repository, with the settings and the realm in `interop/keycloak`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{install, process};

const VERSION: &str = "26.7.3";
const SHA_256: &str = "77657f30b7e90d70f727712ce1c967f430fd6a5e9f458d32d8c6df0635345f47";

/// Our files, and the folder of Keycloak's that each goes in.
const FILES: &[(&str, &str)] = &[
    ("keycloak.conf", "conf"),
    ("hosts", "conf"),
    ("java-arguments", "conf"),
    ("corp-realm.json", "data/import"),
];

/// The folder of a Keycloak that is built, and so starts with `--optimized`.
pub(super) fn provide(root: &Path, folder: &Path) -> Result<PathBuf> {
    let (ours, prefix) = (root.join("interop/keycloak"), folder.join("keycloak"));
    let mut recipe = SHA_256.to_owned();
    for (file, _) in FILES {
        recipe += &fs::read_to_string(ours.join(file))?;
    }
    install::once(&prefix, &recipe, || {
        unpack(&prefix)?;
        for (file, folder) in FILES {
            fs::create_dir_all(prefix.join(folder))?;
            fs::copy(ours.join(file), prefix.join(folder).join(file))?;
        }
        let mut build = Command::new("java");
        build.args(["@conf/java-arguments", "build"]).current_dir(&prefix);
        // The settings turn off the provider that uses D-Bus. Should that fail, it finds nothing here.
        process::run(build.env("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=data/no-bus"))
    })?;
    Ok(prefix)
}

fn unpack(prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix)?;
    let mut maven = Command::new("mvn");
    maven.args(["--quiet", "--batch-mode", "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy"]);
    maven.arg(format!("-Dartifact=org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz"));
    process::run(maven.arg("-DoutputDirectory=.").current_dir(prefix))
        .context("Maven and Java 17 or later are needed, as `mvn` and `java` on PATH")?;

    let archive = format!("keycloak-quarkus-dist-{VERSION}.tar.gz");
    let sum = process::output(Command::new("sha256sum").arg(&archive).current_dir(prefix))?;
    ensure!(sum.starts_with(SHA_256), "{archive} should have the SHA-256 {SHA_256}: {sum}");
    process::run(Command::new("tar").args(["-xzf", &archive, "--strip-components=1"]).current_dir(prefix))?;
    Ok(fs::remove_file(prefix.join(archive))?)
}
