//! Stands in for turnwatch in unit tests.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub struct Monitor(tempfile::TempDir);

impl Monitor {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn state(&self) -> Option<PathBuf> {
        Some(self.0.path().into())
    }

    pub fn lines(&self) -> Vec<Value> {
        let files = std::fs::read_dir(self.0.path().join("spool")).into_iter().flatten();
        let text: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The first event of this type, be it native or relayed.
    pub async fn first(&self, kind: &str) -> Value {
        self.first_where(|event| event["type"] == kind).await
    }

    /// The deadline only ends a test that would hang.
    pub async fn first_where(&self, is_it: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let mut events = self.lines().into_iter().map(|line| line.get("event").cloned().unwrap_or(line));
            if let Some(event) = events.find(&is_it) {
                return event;
            }
            assert!(Instant::now() < deadline, "no such event in {:?}", self.lines());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// The reason, if the action is refused.
    pub async fn act(&self, action: &str, turn: &Value) -> Option<String> {
        self.send(json!({"action": action, "turn": turn, "text": "Stop"})).await
    }

    /// As `act`, for an action with any keys. Its session is the first header's, unless it names one.
    pub async fn send(&self, mut request: Value) -> Option<String> {
        let header = self.first("turnwatch").await;
        request.as_object_mut().unwrap().entry("session").or_insert(header["session"].clone());
        let mut stream = UnixStream::connect(header["socket"].as_str().unwrap()).unwrap();
        writeln!(stream, "{request}").unwrap();
        let answer = tokio::task::spawn_blocking(|| serde_json::from_reader::<_, Value>(stream)).await;
        answer.unwrap().unwrap()["reason"].as_str().map(str::to_owned)
    }
}
