use super::Project;

async fn logged(output: impl AsRef<[u8]>) -> Vec<String> {
    let project = Project::of_script("cat output; printf last >&2");
    project.write("output", output);
    let ran = project.run(&["dev"]).await.exits(1);
    assert_eq!(ran.stdout, "");
    ran.stderr.lines().filter_map(|line| Some(line.strip_prefix("one | ")?.to_owned())).collect()
}

#[tokio::test]
async fn escape_sequences_are_written_out_and_no_line_loses_its_name() {
    let lines = logged(b"a\x1b[2J\x1b]0;b\x07\rtwo | \xc2\x9b2J\xff\r\n\nready\n").await;
    assert_eq!(lines, ["a\\u{1b}[2J\\u{1b}]0;b\\u{7}\\rtwo | \\u{9b}2J\u{fffd}", "", "ready", "last"]);
}

#[tokio::test]
async fn a_long_line_is_split_between_characters() {
    let (long, exact) = ("€".repeat(6000), "x".repeat(16 << 10));
    let lines = logged(format!("{long}\n{exact}\n")).await;
    assert_eq!(lines, ["€".repeat(5461), "€".repeat(539), exact, "last".to_owned()]);
}
