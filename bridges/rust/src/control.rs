//! The socket on which turnwatch sends actions.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::spool::make_private;

pub const NOT_WAITING: &str = "that request is no longer waiting";

const LONGEST_REQUEST: u64 = 1 << 20;
const LONGEST_PATH: usize = 100;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Cancel,
    Compact,
    Steer,
    Approve,
    Deny,
    Answer,
}

#[derive(Deserialize)]
pub struct Request {
    pub action: Action,
    pub session: String,
    turn: Option<String>,
    /// What an approve, a deny or an answer decides.
    request: Option<String>,
    /// A steer, the message of a deny, or an answer on one line.
    #[serde(default)]
    pub text: String,
    /// For each question, the labels that were chosen or one text of free words.
    #[serde(default)]
    pub answers: Vec<Vec<String>>,
}

/// An error is the reason for a refusal.
pub type Answer = Result<(), String>;

impl Request {
    /// Refuses unless the operator was looking at this turn. `turn#n` is a turn that was taken up again.
    pub fn is_for(&self, running: Option<&str>) -> Answer {
        match (self.turn.as_deref(), running) {
            (None, None) => Ok(()),
            (None, Some(_)) => Err("a turn has started since you looked".into()),
            (Some(seen), Some(id)) if seen == id || seen.rsplit_once('#').is_some_and(|(of, _)| of == id) => {
                Ok(())
            }
            (Some(_), _) => Err("that turn is over".into()),
        }
    }

    /// The id of the request that the operator saw. Refuses unless it still waits, in the turn that they saw.
    pub fn decides(&self, running: Option<&str>, waits: impl Fn(&str) -> bool) -> Result<&str, String> {
        self.is_for(running)?;
        self.request.as_deref().filter(|id| waits(id)).ok_or_else(|| NOT_WAITING.into())
    }

    fn check(self) -> Result<Self, String> {
        let blank = |text: &String| text.trim().is_empty();
        match self.action {
            Action::Steer if blank(&self.text) => Err("the message is empty".into()),
            Action::Approve | Action::Deny | Action::Answer if self.request.is_none() => {
                Err("the action names no request".into())
            }
            Action::Answer if blank(&self.text) && self.answers.iter().flatten().all(blank) => {
                Err("the answer is empty".into())
            }
            _ => Ok(self),
        }
    }
}

/// Listens until it is dropped.
pub struct Socket {
    pub path: PathBuf,
    own_folder: Option<PathBuf>,
    closed: Arc<AtomicBool>,
}

impl Socket {
    /// For one session.
    pub fn open(
        state: &Path,
        session: String,
        act: impl Fn(Request) -> Answer + Send + 'static,
    ) -> io::Result<Self> {
        Self::shared(state, move |request| {
            if request.session == session {
                act(request)
            } else {
                Err("only the top-level session takes actions".into())
            }
        })
    }

    /// For any number of sessions, which `act` tells apart.
    pub fn shared(state: &Path, act: impl Fn(Request) -> Answer + Send + 'static) -> io::Result<Self> {
        let name = crate::unique_id();
        let usual = state.join("sockets");
        let own_folder = (usual.join(&name).as_os_str().len() > LONGEST_PATH)
            .then(|| Path::new("/tmp").join(format!("turnwatch-{}", crate::unique_id())));
        let folder = own_folder.as_ref().unwrap_or(&usual);
        make_private(folder)?;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?; // it may have been there already
        let socket = Self { path: folder.join(name), own_folder, closed: Arc::default() };
        let listener = UnixListener::bind(&socket.path)?;
        fs::set_permissions(&socket.path, fs::Permissions::from_mode(0o600))?;
        let closed = socket.closed.clone();
        std::thread::Builder::new().name("turnwatch-control".into()).spawn(move || {
            for stream in listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst)) {
                if let Err(error) = stream.and_then(|stream| serve(&stream, &act)) {
                    crate::warn(format_args!("an action was not answered: {error}"));
                    std::thread::sleep(Duration::from_millis(100)); // it may be out of descriptors
                }
            }
        })?;
        Ok(socket)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        let _ = UnixStream::connect(&self.path); // wakes the listener
        let _ = fs::remove_file(&self.path);
        let _ = self.own_folder.as_ref().map(fs::remove_dir);
    }
}

fn serve(mut stream: &UnixStream, act: impl Fn(Request) -> Answer) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut line = Vec::new();
    if BufReader::new(stream.take(LONGEST_REQUEST)).read_until(b'\n', &mut line)? == 0 {
        return Ok(());
    }
    let answer = match serde_json::from_slice::<Request>(&line) {
        Err(error) => Err(format!("the request is not understood: {error}")),
        Ok(request) => request.check().and_then(act),
    };
    let answer =
        answer.map_or_else(|reason| json!({"ok": false, "reason": reason}), |()| json!({"ok": true}));
    stream.write_all(format!("{answer}\n").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(socket: &Socket, line: &str) -> String {
        let mut stream = UnixStream::connect(&socket.path).unwrap();
        writeln!(stream, "{line}").unwrap();
        io::read_to_string(stream).unwrap()
    }

    #[test]
    fn only_an_action_on_this_session_and_turn_is_taken() {
        let state = tempfile::tempdir().unwrap();
        let socket = Socket::open(state.path(), "s".into(), |request| request.is_for(Some("t2"))).unwrap();
        for (line, answer) in [
            ("not json", "not understood"),
            (r#"{"action":"dance","session":"s","turn":"t2"}"#, "not understood"),
            (r#"{"action":"cancel","session":"child","turn":"t2"}"#, "top-level"),
            (r#"{"action":"cancel","session":"s","turn":"t1"}"#, "is over"),
            (r#"{"action":"cancel","session":"s","turn":null}"#, "has started"),
            (r#"{"action":"steer","session":"s","turn":"t2","text":" "}"#, "empty"),
            (r#"{"action":"cancel","session":"s","turn":"t2"}"#, r#""ok":true"#),
            (r#"{"action":"cancel","session":"s","turn":"t2#9"}"#, r#""ok":true"#),
        ] {
            assert!(ask(&socket, line).contains(answer), "{line}");
        }
    }

    #[test]
    fn only_the_request_that_the_operator_saw_is_decided() {
        let state = tempfile::tempdir().unwrap();
        let act = |request: Request| request.decides(Some("t2"), |id| id == "r2").map(drop);
        let socket = Socket::open(state.path(), "s".into(), act).unwrap();
        for (fields, answer) in [
            (r#""action":"approve","turn":"t2","request":null"#, "names no request"),
            (r#""action":"approve","turn":"t2","request":"r1""#, "no longer waiting"),
            (r#""action":"deny","turn":"t1","request":"r2""#, "is over"),
            (r#""action":"answer","turn":"t2","request":"r2","answers":[[" "]]"#, "empty"),
            (r#""action":"approve","turn":"t2","request":"r2""#, r#""ok":true"#),
            (r#""action":"deny","turn":"t2","request":"r2","text":"Not now""#, r#""ok":true"#),
            (r#""action":"answer","turn":"t2","request":"r2","answers":[["Red"]]"#, r#""ok":true"#),
        ] {
            assert!(ask(&socket, &format!(r#"{{"session":"s",{fields}}}"#)).contains(answer), "{fields}");
        }
    }

    #[test]
    fn a_deep_state_folder_still_gets_a_private_socket_that_is_removed() {
        let state = tempfile::tempdir().unwrap();
        let socket = Socket::open(&state.path().join("deep".repeat(30)), "s".into(), |_| Ok(())).unwrap();
        let folder = socket.path.parent().unwrap().to_owned();
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        assert!(ask(&socket, r#"{"action":"cancel","session":"s"}"#).contains("true"));
        drop(socket);
        assert!(!folder.exists());
    }
}
