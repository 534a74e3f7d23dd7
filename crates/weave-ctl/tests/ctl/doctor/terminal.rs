//! What reaches a terminal.

use std::{fs::File, io::Read, process::Stdio};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::json;
use tokio::{process::Command, task::spawn_blocking};

use super::world;
use crate::fixture::{HOSTILE, run};

const ESCAPE: char = '\u{1b}';

async fn on_a_terminal(mut command: Command) -> String {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, []).unwrap().into_string().unwrap();
    let terminal = || Stdio::from(File::options().write(true).open(&name).unwrap());
    let mut child = command.stdout(terminal()).stderr(terminal()).spawn().unwrap();
    drop(command);
    let shown = spawn_blocking(move || {
        let mut shown = Vec::new();
        // Linux ends the stream with an error.
        File::from(screen).read_to_end(&mut shown).ok();
        String::from_utf8(shown).unwrap()
    });
    child.wait().await.unwrap();
    shown.await.unwrap()
}

#[tokio::test]
async fn colour_and_progress_are_only_for_a_terminal_that_wants_them() {
    let mut world = world().await;
    world.planner["identity"] =
        json!({"spiffe_endpoint": format!("unix://{}/absent", world.dir.path().display())});
    let cases = [
        (&["doctor", "--timeout", "3"][..], "checking...", "\u{1b}[31mfailed"),
        (&["identity", "show", "--timeout", "3"], "waiting for an identity...", "\u{1b}[31merror:"),
    ];
    for (arguments, progress, colour) in cases {
        let with = |name, value| {
            let mut command = world.command(arguments);
            command.env(name, value);
            command
        };
        let (mut piped, wanted) = (world.command(arguments), with("NO_COLOR", ""));
        let (declined, dumb) = (with("NO_COLOR", "1"), with("TERM", "dumb"));
        let (piped, wanted, declined, dumb) = tokio::join!(
            run(&mut piped),
            on_a_terminal(wanted),
            on_a_terminal(declined),
            on_a_terminal(dumb)
        );
        assert!(wanted.contains(progress) && wanted.contains(colour), "{wanted:?}");
        for plain in [piped.stdout + &piped.stderr, declined, dumb] {
            assert!(plain.contains("hint: "), "{plain:?}");
            assert!(!plain.contains(ESCAPE) && !plain.contains(progress), "{plain:?}");
        }
    }
}

#[tokio::test]
async fn a_peers_escapes_stay_text_beside_our_colours() {
    let world = world().await;
    for capability in ["echo", "fail"] {
        let shown = on_a_terminal(world.command(&["call", "worker", capability, "--text", HOSTILE])).await;
        assert!(shown.contains(r"a\u{1b}[2J\u{1b}]0;b"), "{shown:?}");
        assert!(!shown.contains("\u{1b}[2J") && !shown.contains(['\u{9b}', '\u{7}']), "{shown:?}");
    }
}
