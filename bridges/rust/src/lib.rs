//! Lets turnwatch watch and control agents that run on Ovo or Agent Factory.
//!
//! Turn on the feature `ovo` or `agent-factory`, open one bridge for each conversation, and run its turns
//! through it. The bridge appends to turnwatch's spool from a thread of its own and takes actions on a Unix
//! socket. If either fails, it says so on stderr and the agent runs on.
//!
//! A host on `af-agent-platform` turns on `agent-factory-platform`, and starts one `PlatformBridge` instead.

#![cfg(any(feature = "ovo", feature = "agent-factory"))]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing, clippy::panic)
)]

#[cfg(feature = "agent-factory")]
mod agent_factory;
mod control;
mod link;
mod orders;
#[cfg(feature = "ovo")]
mod ovo;
mod reporter;
mod spool;
#[cfg(test)]
mod testing;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(feature = "agent-factory")]
pub use crate::agent_factory::AgentFactoryBridge;
#[cfg(feature = "agent-factory-platform")]
pub use crate::agent_factory::platform::PlatformBridge;
pub use crate::orders::Order;
#[cfg(feature = "ovo")]
pub use crate::ovo::OvoBridge;
pub use crate::reporter::Reporter;

/// A panic in the host must not make the bridge panic too.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unlike `eprintln!`, this does not panic when stderr is closed.
fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "turnwatch-bridge: {message}");
}

fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
