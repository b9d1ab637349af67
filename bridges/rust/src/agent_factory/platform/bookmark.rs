//! A file that says up to when a database's sessions have all been copied. Its lock keeps a second host on this
//! machine, as in a rolling restart, from copying them too.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use crate::spool::{file_name, make_private};

pub struct Bookmark {
    file: File,
    /// By the database's clock. None if it has never been followed.
    pub time: Option<f64>,
}

impl Bookmark {
    pub fn take(state: &Path, database: &str) -> Result<Self, String> {
        let folder = state.join("bookmarks");
        let path = folder.join(file_name(super::super::RUNTIME, database));
        let failed = |error: io::Error| format!("cannot use {}: {error}", path.display());
        make_private(&folder).map_err(failed)?;
        let file =
            OpenOptions::new().create(true).truncate(false).read(true).write(true).mode(0o600).open(&path);
        let file = file.map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            std::fs::TryLockError::WouldBlock => {
                format!("another bridge here follows {database}; this one stands by")
            }
            std::fs::TryLockError::Error(error) => failed(error),
        })?;
        let time = io::read_to_string(&file).map_err(failed)?.trim().parse().ok();
        Ok(Self { file, time })
    }

    pub fn move_to(&mut self, time: f64) -> io::Result<()> {
        self.time = Some(time);
        self.file.write_all_at(format!("{time:20.0}\n").as_bytes(), 0)
    }
}
