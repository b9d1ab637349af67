//! The sessions that have events to copy, and the order in which they get their turn.

use std::collections::HashMap;
use std::time::Instant;

use af_context::SessionId;

use super::changes::Head;

pub struct Behind {
    pub head: Head,
    /// Idle, and not changed lately: it can wait for those that are live.
    pub quiet: bool,
    /// Its place in the queue. After a failure it is in the future.
    pub due: Instant,
}

#[derive(Default)]
pub struct Backlog(HashMap<SessionId, Behind>);

impl Backlog {
    /// A session that is already waiting keeps its place, so that busy ones cannot hold it back for ever.
    pub fn add(&mut self, head: Head, quiet: bool) {
        let behind = match self.0.remove(&head.session) {
            Some(known) => Behind { head, quiet: quiet && known.quiet, due: known.due },
            None => Behind { head, quiet, due: Instant::now() },
        };
        self.put(behind);
    }

    pub fn put(&mut self, behind: Behind) {
        self.0.insert(behind.head.session.clone(), behind);
    }

    pub fn take_due(&mut self) -> Vec<Behind> {
        let now = Instant::now();
        let mut due: Vec<_> =
            self.0.extract_if(|_, behind| behind.due <= now).map(|(_, behind)| behind).collect();
        due.sort_by_key(|behind| (behind.quiet, behind.due));
        due
    }

    pub fn contains(&self, session: &SessionId) -> bool {
        self.0.contains_key(session)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::host::Owner;
    use super::*;

    fn head(session: &str) -> Head {
        let owner = Owner { tenant: "t".parse().unwrap(), subject: "u".parse().unwrap() };
        Head {
            session: session.parse().unwrap(),
            owner,
            seq: 1,
            updated: String::new(),
            active: false,
            deleted: false,
        }
    }

    #[test]
    fn live_sessions_go_first_each_in_its_place_and_a_failed_one_waits() {
        let (mut backlog, now) = (Backlog::default(), Instant::now());
        backlog.put(Behind { head: head("failed"), quiet: false, due: now + Duration::from_secs(3600) });
        for (age, session, quiet) in [(3, "old", true), (2, "woken", true), (1, "first", false)] {
            backlog.put(Behind { head: head(session), quiet, due: now - Duration::from_secs(age) });
        }
        for session in ["second", "first", "woken", "failed"] {
            backlog.add(head(session), false);
        }
        let order: Vec<_> =
            backlog.take_due().into_iter().map(|behind| behind.head.session.into_string()).collect();
        assert_eq!(order, ["woken", "first", "second", "old"]);
        assert!(!backlog.is_empty());
    }
}
