//! The bridge for `af-agent-platform`, which calls the runtime itself. The bridge stands beside the runs, and
//! follows what they store.

mod actions;
mod backlog;
mod bookmark;
mod changes;
mod follower;
mod host;
mod session_file;

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use af_agent_platform::AgentPlatform;
use af_context::ScheduledContextProvider;

use self::host::Host;
use crate::link::LAST_WRITE;
use crate::{lock, spool, warn};

/// Reports the sessions of an Agent Factory platform to turnwatch, and serves the operator's actions on them.
///
/// ```no_run
/// # use std::sync::Arc;
/// # fn host(platform: af_agent_platform::AgentPlatform, contexts: Arc<dyn af_context::ScheduledContextProvider>, worker_url: &str) {
/// let _bridge = turnwatch_bridge::PlatformBridge::start(platform.clone(), contexts.clone(), worker_url);
/// # }
/// ```
#[must_use = "the bridge stops when it is dropped"]
pub struct PlatformBridge {
    stop: Sender<()>,
    finished: Mutex<Receiver<()>>,
}

impl PlatformBridge {
    /// Follows sessions until it is dropped. Call it within the host's Tokio runtime: runs that the operator
    /// starts or resumes go on there. It returns at once, and reports any trouble on stderr.
    ///
    /// `contexts` gives the context of each session's owner, and can be the platform's own provider. The
    /// sessions of an owner whom it rejects are left alone.
    ///
    /// `worker_url` is the store's database, for its `BYPASSRLS` role. One connection asks it which sessions
    /// have changed. Everything else is read and done through `platform`, as the owner.
    pub fn start(
        platform: AgentPlatform,
        contexts: Arc<dyn ScheduledContextProvider>,
        worker_url: &str,
    ) -> Self {
        let ((stop, stopped), (running, finished)) = (mpsc::channel(), mpsc::channel::<()>());
        let start = || -> Result<_, Box<dyn std::error::Error>> {
            let host = Host::new(platform, contexts, tokio::runtime::Handle::try_current()?);
            let state = spool::state_folder().ok_or("no spool folder: set HOME or TURNWATCH_STATE_DIR")?;
            let changes = changes::Changes::new(worker_url)?;
            Ok(std::thread::Builder::new().name("turnwatch-platform".into()).spawn(move || {
                let _running = running;
                follower::run(&host, changes, &state, &stopped);
            })?)
        };
        if let Err(error) = start() {
            warn(format_args!("cannot start: {error}"));
        }
        Self { stop, finished: Mutex::new(finished) }
    }
}

impl Drop for PlatformBridge {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = lock(&self.finished).recv_timeout(LAST_WRITE);
    }
}
