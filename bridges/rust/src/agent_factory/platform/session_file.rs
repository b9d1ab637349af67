//! A session's spool file. Its last event is the cursor, so no kill can come between a write and its record.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::reporter::line;
use crate::spool;

#[derive(Deserialize)]
struct Numbered {
    seq: u64,
}

pub struct SessionFile {
    file: File,
    /// Of the last event in the file, or 0.
    pub seq: u64,
}

impl SessionFile {
    /// Creates it if need be, and removes a last line that a kill or a full disk cut short.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = spool::open(path)?;
        let length = file.metadata()?.len();
        let mut reach = 16 * 1024;
        loop {
            let start = length.saturating_sub(reach);
            let mut tail = vec![0; (length - start) as usize];
            file.read_exact_at(&mut tail, start)?;
            let mut lines = tail.rsplit(|byte| *byte == b'\n');
            let torn = lines.next().unwrap_or_default().len() as u64;
            if start > 0 {
                lines.next_back(); // its start is out of reach
            }
            let last = lines.find_map(|line| serde_json::from_slice::<Numbered>(line).ok());
            if last.is_some() || start == 0 {
                if torn > 0 {
                    file.set_len(length - torn)?;
                }
                return Ok(Self { file, seq: last.map_or(0, |last| last.seq) });
            }
            reach *= 4;
        }
    }

    pub fn append(mut self, events: impl IntoIterator<Item = Value>) -> io::Result<()> {
        self.file.write_all(events.into_iter().map(|event| line(event) + "\n").collect::<String>().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursor_is_the_last_whole_event_wherever_a_write_was_cut() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s.jsonl");
        let long = "x".repeat(70_000);
        let lines = [
            "{}\n".into(),
            "{\"seq\":1}\n".into(),
            format!("{{\"seq\":2,\"text\":\"{long}\"}}\n"),
            "{}\n".into(),
        ];
        for (count, seq) in [0, 0, 1, 2, 2].into_iter().enumerate() {
            let whole = lines[..count].concat();
            for torn in ["", "{\"seq\":3}", &long] {
                std::fs::write(&path, format!("{whole}{torn}")).unwrap();
                assert_eq!(SessionFile::open(&path).unwrap().seq, seq);
                assert!(std::fs::read_to_string(&path).unwrap() == whole);
            }
        }
    }
}
