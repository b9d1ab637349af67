//! One session's spool file and socket, for as long as its bridge lives.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};

use crate::control::{Answer, Request, Socket};
use crate::reporter::{Reporter, line};
use crate::spool::{self, Writer};
use crate::{lock, warn};

/// How long dropping a bridge waits for the last lines, which would be lost if the process then exited.
pub const LAST_WRITE: Duration = Duration::from_secs(1);

pub struct Link {
    reporter: Reporter,
    finished: Mutex<Receiver<()>>,
}

/// A link that has a queue but no thread yet, so that its actions can report.
pub struct Unopened {
    pub reporter: Reporter,
    writer: Writer,
}

impl Unopened {
    pub fn new() -> Self {
        let (queue, writer) = spool::channel();
        Self { reporter: Reporter(queue), writer }
    }

    /// `particulars` add keys to the header, or replace its `actions`. All I/O happens on the link's own threads.
    pub fn open(
        self,
        state: Option<PathBuf>,
        (runtime, session): (&'static str, String),
        particulars: Value,
        act: impl Fn(Request) -> Answer + Send + 'static,
    ) -> Link {
        let Self { reporter, writer } = self;
        reporter.emit(json!({"type": "session", "cwd": std::env::current_dir().ok().map(|dir| dir.display().to_string())}));
        let (running, finished) = mpsc::channel();
        let started = std::thread::Builder::new().name("turnwatch-spool".into()).spawn(move || {
            let _running = running;
            let Some(state) = state else { return warn("no spool folder: set HOME or TURNWATCH_STATE_DIR") };
            let socket = Socket::open(&state, session.clone(), act)
                .inspect_err(|error| warn(format_args!("cannot listen for actions: {error}")));
            let header = header(runtime, &session, socket.as_ref().ok(), particulars);
            writer.run(&state.join("spool").join(spool::file_name(runtime, &session)), &line(header));
        });
        if let Err(error) = started {
            warn(format_args!("cannot start: {error}"));
        }
        Link { reporter, finished: Mutex::new(finished) }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.reporter.emit(json!({"type": "session_ended"}));
        self.reporter.0.close();
        let _ = lock(&self.finished).recv_timeout(LAST_WRITE);
    }
}

/// The first line of a session's file. `particulars` add keys to it, or replace them.
pub fn header(runtime: &str, session: &str, socket: Option<&Socket>, particulars: Value) -> Value {
    let mut header = json!({
        "type": "turnwatch",
        "version": 1,
        "runtime": runtime,
        "session": session,
        "pid": std::process::id(),
        "pid_start": process_start(),
        "pid_namespace": pid_namespace(),
        "socket": socket.and_then(|socket| socket.path.to_str()),
        "actions": ["cancel", "compact", "steer"],
    });
    if let (Some(header), Value::Object(particulars)) = (header.as_object_mut(), particulars) {
        header.extend(particulars);
    }
    header
}

/// `TURNWATCH_PORTABLE=1` makes Linux take the way of other systems, for tests.
fn has_proc() -> bool {
    cfg!(target_os = "linux") && std::env::var_os("TURNWATCH_PORTABLE").is_none_or(|value| value != "1")
}

fn pid_namespace() -> Option<PathBuf> {
    has_proc().then(|| std::fs::read_link("/proc/self/ns/pid").ok()).flatten()
}

fn process_start() -> Option<String> {
    if has_proc() { start_from_proc() } else { start_from_ps() }
}

fn start_from_ps() -> Option<String> {
    let output = Command::new("/bin/ps")
        .args(["-o", "lstart=", "-p", &std::process::id().to_string()])
        .env_clear()
        .envs([("LC_ALL", "C"), ("TZ", "UTC")])
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn start_from_proc() -> Option<String> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Field 22. The second is the program's name, which may hold spaces.
    Some(stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.to_owned())
}
