//! The spool file, and the queue that keeps a slow disk away from the host.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};

use serde_json::json;

use crate::warn;

const MOST_QUEUED: usize = 8192;
const LONGEST_NAME: usize = 150;

enum Item {
    Line(String),
    Close,
}

#[derive(Clone)]
pub struct Queue {
    items: SyncSender<Item>,
    lost: Arc<AtomicUsize>,
}

impl Queue {
    pub fn push(&self, line: String) {
        if self.items.try_send(Item::Line(line)).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// If the queue is full, the writer ends with the last `Queue` instead.
    pub fn close(&self) {
        let _ = self.items.try_send(Item::Close);
    }
}

pub struct Writer {
    items: Receiver<Item>,
    lost: Arc<AtomicUsize>,
}

pub fn channel() -> (Queue, Writer) {
    let (sender, items) = mpsc::sync_channel(MOST_QUEUED);
    let lost = Arc::new(AtomicUsize::new(0));
    (Queue { items: sender, lost: lost.clone() }, Writer { items, lost })
}

impl Writer {
    /// Writes until the queue is closed. A write that fails loses its lines, and the next one says so.
    pub fn run(self, path: &Path, header: &str) {
        let (mut introduced, mut failing, mut open) = (false, false, true);
        let mut lines = Vec::new();
        loop {
            let lost = self.lost.swap(0, Ordering::Relaxed);
            match append(path, header, introduced, &lines, lost) {
                Ok(()) => (introduced, failing) = (true, false),
                Err(error) => {
                    self.lost.fetch_add(lost + lines.len(), Ordering::Relaxed);
                    if !std::mem::replace(&mut failing, true) {
                        warn(format_args!("cannot write {}: {error}", path.display()));
                    }
                }
            }
            lines.clear();
            let Some(first) = open.then(|| self.items.recv().ok()).flatten() else { return };
            for item in std::iter::once(first).chain(self.items.try_iter().take(MOST_QUEUED)) {
                match item {
                    Item::Line(line) => lines.push(line),
                    Item::Close => open = false,
                }
            }
        }
    }
}

/// The file is opened anew each time, since it may have been cleared away while the agent was idle.
fn append(path: &Path, header: &str, introduced: bool, lines: &[String], lost: usize) -> io::Result<()> {
    let mut file = open(path)?;
    let length = file.metadata()?.len();
    let needs_header = !introduced || length == 0;
    let mut last = *b"\n";
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    // A kill or a full disk may have cut the last line short, which must not spoil the next.
    let line_end = (last != *b"\n").then_some("");
    let gap = (lost > 0).then(|| {
        let text = format!("{lost} events were lost because the spool could not be written in time");
        json!({"type": "notice", "text": text}).to_string()
    });
    let opening = line_end.into_iter().chain(needs_header.then_some(header));
    let all = opening.chain(lines.iter().chain(&gap).map(String::as_str));
    file.write_all(all.flat_map(|line| [line, "\n"]).collect::<String>().as_bytes())
}

/// Creates a spool file if need be. It is never a link to some other file, nor a pipe that would block.
pub fn open(path: &Path) -> io::Result<File> {
    path.parent().map(make_private).transpose()?;
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn state_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable("TURNWATCH_STATE_DIR") {
        return std::path::absolute(chosen).ok();
    }
    let base = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("turnwatch"))
}

/// The same name for a session in every process, whatever its id holds.
pub fn file_name(runtime: &str, session: &str) -> String {
    let plain = |c: &char| c.is_ascii_alphanumeric() || "-_".contains(*c);
    let name: String = session.chars().filter(plain).take(LONGEST_NAME).collect();
    if name == session {
        return format!("{runtime}-{name}.jsonl");
    }
    // FNV-1a, because the standard hasher may change between Rust versions.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{runtime}-{name}.{:x}.jsonl", session.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_in_the_folder_and_apart() {
        let long = "x".repeat(400);
        let names = ["ab", "a/b", "../ab", &long, &format!("{long}y")].map(|id| file_name("ovo", id));
        assert_eq!(names[0], "ovo-ab.jsonl");
        assert!(names.iter().all(|name| !name.contains('/') && name.len() < 255));
        assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
    }

    #[test]
    fn a_stalled_writer_loses_lines_and_says_how_many() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("spool/s.jsonl");
        let (queue, writer) = channel();
        (0..MOST_QUEUED + 5).for_each(|_| queue.push("{}".into()));
        drop(queue);
        writer.run(&path, "header");
        let written = std::fs::read_to_string(path).unwrap();
        assert!(written.starts_with("header\n") && written.contains("5 events were lost"));
        assert_eq!(written.lines().count(), MOST_QUEUED + 2);
    }

    #[test]
    fn a_line_that_was_cut_short_does_not_spoil_the_next_header() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s.jsonl");
        std::fs::write(&path, "header\nhal").unwrap();
        append(&path, "header", false, &["one".into()], 0).unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "header\nhal\nheader\none\n");
    }

    #[test]
    fn the_file_is_private_and_no_link_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("spool/s.jsonl"), folder.path().join("spool/link.jsonl"));
        open(&path).unwrap();
        let mode = |path: &Path| std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777;
        assert_eq!((mode(path.parent().unwrap()), mode(&path)), (0o700, 0o600));
        std::os::unix::fs::symlink(&path, &link).unwrap();
        assert!(open(&link).unwrap_err().to_string().contains("regular file"));
    }

    #[test]
    fn a_file_that_was_cleared_away_gets_its_header_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s.jsonl");
        append(&path, "header", true, &["one".into()], 0).unwrap();
        append(&path, "header", true, &["two".into()], 0).unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "header\none\ntwo\n");
    }
}
