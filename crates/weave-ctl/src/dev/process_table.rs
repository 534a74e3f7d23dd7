//! Which process is whose child.

use std::{
    collections::HashMap,
    fs, io,
    process::{Command, Stdio},
};

use rustix::process::{Pid, getpid, getsid};

pub(super) fn children_by_parent() -> io::Result<HashMap<Pid, Vec<Pid>>> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for (pid, parent) in if cfg!(target_os = "linux") { from_proc()? } else { from_ps()? } {
        children.entry(parent).or_default().push(pid);
    }
    Ok(children)
}

fn from_proc() -> io::Result<Vec<(Pid, Pid)>> {
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| parse_pid(entry.file_name().to_str()?));
    Ok(pids.filter_map(|pid| Some((pid, parent_of(pid)?))).collect())
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    // `PID (NAME) STATE PARENT ...`, where NAME is any bytes.
    parse_pid(String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?)
}

/// For systems with no subreaper, where an orphan is known to be ours only while it stays in our session.
fn from_ps() -> io::Result<Vec<(Pid, Pid)>> {
    let ps =
        Command::new("/bin/ps").args(["-A", "-o", "pid=", "-o", "ppid="]).stdout(Stdio::piped()).spawn()?;
    let (us, lister, listing) = (getpid(), Pid::from_child(&ps), ps.wait_with_output()?.stdout);
    let entry = |line: &str| {
        let mut pids = line.split_whitespace().map(parse_pid);
        let (pid, parent) = (pids.next()??, pids.next()??);
        let is_our_orphan = parent.is_init() && pid != us && getsid(Some(pid)) == Ok(us);
        (pid != lister).then_some((pid, if is_our_orphan { us } else { parent }))
    };
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(entry).collect())
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
