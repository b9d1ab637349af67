//! What both example hosts need.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc};

/// The lines of stdin. Between turns a line is a prompt; during one, it ends the `wait` tool.
#[derive(Clone)]
pub struct Lines(Arc<Mutex<mpsc::UnboundedReceiver<String>>>);

impl Lines {
    pub fn channel() -> (mpsc::UnboundedSender<String>, Self) {
        let (sender, lines) = mpsc::unbounded_channel();
        (sender, Self(Arc::new(Mutex::new(lines))))
    }

    pub fn of_stdin() -> Self {
        let (sender, lines) = Self::channel();
        std::thread::spawn(move || {
            std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        lines
    }

    pub async fn next(&self) -> Option<String> {
        self.0.lock().await.recv().await
    }
}

/// The optional second argument names a file for the runtime's own events, which turnwatch reads too.
pub fn event_file() -> std::io::Result<Option<File>> {
    std::env::args().nth(2).map(File::create).transpose()
}

pub fn write_event(file: Option<&File>, event: &impl serde::Serialize) {
    if let Some(mut file) = file {
        let line = serde_json::to_string(event).expect("events serialise") + "\n";
        file.write_all(line.as_bytes()).expect("the event file takes a line");
    }
}
