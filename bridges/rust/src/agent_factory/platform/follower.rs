//! Copying each session's new events to its spool file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use af_agent_session::{Event, SessionEvent};
use af_context::{ContextError, RequestContext, SessionId};
use serde_json::{Value, json};

use super::actions;
use super::backlog::Backlog;
use super::bookmark::Bookmark;
use super::changes::{Changes, Head};
use super::host::{Host, Owner, Reachable};
use super::session_file::SessionFile;
use crate::agent_factory::relay::{cut_short, relayed};
use crate::agent_factory::{ACTIONS, EXTENSION, RUNTIME, STEER_WARNING};
use crate::control::Socket;
use crate::{link, lock, spool, warn};

const TICK: Duration = Duration::from_millis(250);
const AFTER_TROUBLE: Duration = Duration::from_secs(1);
/// A connection that broke is mostly back by the next try, which is no reason to doubt every session.
const BLIP: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(20);
/// How often all recent sessions are listed, and their owners' contexts asked for again.
const SWEEP: Duration = Duration::from_secs(60);
/// Seconds for which an idle session is followed.
const RECENT: f64 = 24.0 * 3600.0;
/// Seconds by which each look overlaps the last, since a change is dated by the start of its transaction.
/// One that takes longer is found by the next sweep.
const OVERLAP: f64 = 5.0;
const PAGE: usize = 100;

/// Follows until `stopped` has a message or no sender.
pub fn run(host: &Host, changes: Changes, state: &Path, stopped: &Receiver<()>) {
    let goes_on_after = |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
    let mut complaints = Complaints::default();
    let bookmark = loop {
        match Bookmark::take(state, &changes.database()) {
            Ok(bookmark) => break bookmark,
            Err(error) => complaints.tell(error),
        }
        if !goes_on_after(TICK) {
            return;
        }
    };
    let served = host.clone();
    let socket = Socket::shared(state, move |request| actions::act(&served, request))
        .inspect_err(|error| warn(format_args!("cannot listen for actions: {error}")));
    let mut follower = Follower {
        host,
        changes,
        bookmark,
        complaints,
        spool: state.join("spool"),
        header: header(socket.as_ref().ok()),
        copied: HashMap::new(),
        behind: Backlog::default(),
        contexts: HashMap::new(),
        looked: None,
        swept: None,
        lost: None,
        doubted: HashSet::new(),
    };
    while goes_on_after(follower.tick()) {}
    for session in follower.copied.keys().cloned().collect::<Vec<_>>() {
        follower.leave(&session);
    }
}

fn header(socket: Option<&Socket>) -> Value {
    let particulars = json!({
        "extension": EXTENSION,
        "platform": true,
        // Without it `terminate` is not offered, which would end every tenant's runs for the sake of one.
        "pid_start": null,
        "actions": ACTIONS,
        "warnings": {
            "steer": STEER_WARNING,
            "deny": "A rejection fails the whole run, not only this call.",
            "cancel": "Its child runs end too, unless they wait for a person. A queued prompt will start.",
        },
    });
    link::header(RUNTIME, "", socket, particulars)
}

/// Says each thing once, however often it is tried again.
#[derive(Default)]
struct Complaints(HashSet<String>);

impl Complaints {
    const MOST: usize = 20;

    fn tell(&mut self, text: String) {
        if self.0.len() < Self::MOST && self.0.insert(text.clone()) {
            warn(text);
        }
    }
}

/// A session whose file has this process's header.
struct Copied {
    seq: u64,
    active: bool,
    updated: String,
}

struct Follower<'a> {
    host: &'a Host,
    changes: Changes,
    bookmark: Bookmark,
    complaints: Complaints,
    spool: PathBuf,
    header: Value,
    copied: HashMap<SessionId, Copied>,
    behind: Backlog,
    /// None for an owner whom the host rejects.
    contexts: HashMap<Owner, Option<RequestContext>>,
    /// The database's time at the last look.
    looked: Option<f64>,
    swept: Option<Instant>,
    /// When the first look began, of those that have failed in a row.
    lost: Option<Instant>,
    /// The sessions that show as unknown, because their files may be behind.
    doubted: HashSet<SessionId>,
}

impl Follower<'_> {
    /// Returns how long to pause.
    fn tick(&mut self) -> Duration {
        let began = Instant::now();
        if let Err(error) = self.look() {
            self.lose_sight(began, &error);
            return AFTER_TROUBLE;
        }
        if self.lost.take().is_some() {
            warn("can list the platform's sessions again");
            self.complaints = Complaints::default();
        }
        let pause = TICK.max(began.elapsed() * 4).min(TICK * 8); // a slow database is asked less often
        let done = self.copy_for(pause);
        self.trust_those_caught_up();
        if done { pause } else { Duration::ZERO }
    }

    /// Finds the sessions that are behind.
    fn look(&mut self) -> Result<(), String> {
        let sweeps = self.swept.is_none_or(|swept| swept.elapsed() >= SWEEP);
        let last = self.looked.unwrap_or_else(|| {
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
        });
        let since = if sweeps { (last - RECENT).min(self.bookmark.time.unwrap_or(last)) } else { last };
        let (now, heads) = self.changes.since(self.host, since - OVERLAP, sweeps)?;
        if sweeps {
            self.sweep(&heads.iter().map(|head| &head.session).collect(), since);
        }
        self.looked = Some(now);
        for head in heads {
            if self.copied.get(&head.session).is_none_or(|copied| copied.seq < head.seq) {
                let quiet = sweeps && !head.active;
                self.behind.add(head, quiet);
            }
        }
        Ok(())
    }

    /// `listed` are the sessions that are active, or have changed since `since`.
    fn sweep(&mut self, listed: &HashSet<&SessionId>, since: f64) {
        self.swept = Some(Instant::now());
        self.contexts.clear();
        let old: Vec<_> = self.copied.keys().filter(|session| !listed.contains(session)).cloned().collect();
        old.iter().for_each(|session| self.leave(session));
        let complete_to = self.looked.filter(|_| self.behind.is_empty()).unwrap_or(since);
        if let Err(error) = self.bookmark.move_to(complete_to) {
            self.complaints.tell(format!("cannot save the bookmark: {error}"));
        }
    }

    /// Copies a page of each session that is behind, until `time` is up. Returns whether that left nothing to do.
    fn copy_for(&mut self, time: Duration) -> bool {
        let (began, mut done) = (Instant::now(), true);
        for mut behind in self.behind.take_due() {
            if began.elapsed() < time {
                match self.copy(&behind.head) {
                    Ok(true) => continue,
                    Ok(false) => behind.due = Instant::now(),
                    Err(error) => {
                        let trouble = format!("cannot follow session {}: {error}", behind.head.session);
                        self.doubt(&behind.head.session, &trouble);
                        self.complaints.tell(trouble);
                        behind.due = Instant::now() + AFTER_TROUBLE;
                    }
                }
            } else if behind.due.elapsed() >= PATIENCE {
                self.doubt(&behind.head.session, "cannot keep up with the platform's events");
            }
            done &= behind.due > Instant::now();
            self.behind.put(behind);
        }
        done
    }

    /// Returns whether the session has caught up.
    fn copy(&mut self, head: &Head) -> Result<bool, Box<dyn std::error::Error>> {
        let (session, path) = (&head.session, self.path_of(&head.session));
        let context = if head.deleted && !path.exists() { None } else { self.context_of(&head.owner)? };
        let Some(context) = context else {
            self.leave(session);
            return Ok(true);
        };
        let file = SessionFile::open(&path)?;
        if head.deleted {
            // The platform shows nobody a deleted session's last events.
            let deleted =
                SessionEvent::pending(session.clone(), Event::SessionDeleted { reason: String::new() });
            if (1..head.seq).contains(&file.seq) {
                file.append([relayed(&SessionEvent { seq: head.seq, ..deleted }, None)])?;
            }
            self.forget(session);
            return Ok(true);
        }
        let mut page = Vec::new();
        if file.seq < head.seq {
            let (platform, id, after) = (self.host.platform.clone(), session.clone(), file.seq);
            page = self
                .host
                .read(PATIENCE, async move { platform.read_events_page(&context, &id, after, PAGE).await })?;
            page.first().ok_or("the platform gave none of its new events")?;
        }
        let seq = page.last().map_or(file.seq, |event| event.seq);
        let header = (file.seq == 0 || !self.copied.contains_key(session))
            .then(|| self.header_of(session, page.first()));
        file.append(header.into_iter().chain(self.lines_of(head, &page)))?;
        self.copied
            .insert(session.clone(), Copied { seq, active: head.active, updated: head.updated.clone() });
        Ok(seq >= head.seq)
    }

    /// Also lets actions reach the session, before its header shows.
    fn lines_of(&self, head: &Head, page: &[SessionEvent]) -> Vec<Value> {
        let reachable = || Reachable { owner: head.owner.clone(), cancelled: None };
        let cancelled =
            lock(&self.host.sessions).entry(head.session.clone()).or_insert_with(reachable).cancelled.clone();
        let is_delta = |envelope: &SessionEvent| matches!(envelope.event, Event::AssistantDelta { .. });
        let follows_cancel = |envelope: &SessionEvent| match (&envelope.event, &cancelled) {
            (Event::ToolResult { run_id, .. }, Some((run, seq))) => run_id == run && envelope.seq > *seq,
            _ => false,
        };
        // The last of several deltas is sign of life enough.
        let kept = page.chunk_by(|one, next| is_delta(one) && is_delta(next)).filter_map(<[_]>::last);
        kept.map(|envelope| relayed(envelope, cut_short(&envelope.event, follows_cancel(envelope)))).collect()
    }

    fn context_of(&mut self, owner: &Owner) -> Result<Option<RequestContext>, String> {
        if let Some(known) = self.contexts.get(owner) {
            return Ok(known.clone());
        }
        let (host, asked) = (self.host.clone(), owner.clone());
        let answer = self.host.read(PATIENCE, async move {
            match host.context_of(&asked).await {
                Err(error @ ContextError::Unavailable(_)) => Err(error),
                answer => Ok(answer),
            }
        })?;
        // One line stands for them all: a host may mean to reject thousands.
        if let (Err(error), true) = (&answer, self.contexts.values().all(Option::is_some)) {
            self.complaints.tell(format!("some owners' sessions are not followed: {error}"));
        }
        Ok(self.contexts.entry(owner.clone()).or_insert(answer.ok()).clone())
    }

    fn lose_sight(&mut self, began: Instant, error: &str) {
        let trouble = format!("cannot list the platform's sessions: {error}");
        if self.lost.is_none() {
            warn(&trouble);
        }
        if self.lost.get_or_insert(began).elapsed() >= BLIP {
            self.swept = None; // the database that comes back may be a replica, with another clock
            for session in self.copied.keys().cloned().collect::<Vec<_>>() {
                self.doubt(&session, &trouble);
            }
        }
    }

    /// A session that cannot be seen would look healthy, and later hung.
    fn doubt(&mut self, session: &SessionId, trouble: &str) {
        let Some(active) = self.copied.get(session).map(|copied| copied.active) else { return };
        if self.doubted.insert(session.clone()) {
            let why = format!("its host's bridge {trouble}");
            self.add(session, json!({"type": "session", "agent": {"unreachable": true, "hint": why}}));
            if active {
                self.add(session, json!({"type": "notice", "text": format!("The bridge {trouble}")}));
            }
        }
    }

    fn trust_those_caught_up(&mut self) {
        let caught_up: Vec<_> = self.doubted.extract_if(|session| !self.behind.contains(session)).collect();
        for session in &caught_up {
            self.add(session, json!({"type": "session", "agent": {"actions": ACTIONS}}));
        }
    }

    /// Stops following the session, until it changes again.
    fn leave(&mut self, session: &SessionId) {
        if let Some(copied) = self.forget(session) {
            self.add(session, json!({"type": "session_ended", "occurred_at": copied.updated}));
        }
    }

    fn forget(&mut self, session: &SessionId) -> Option<Copied> {
        lock(&self.host.sessions).remove(session);
        self.doubted.remove(session);
        self.copied.remove(session)
    }

    /// Appends a line of the bridge's own, unless the file has been cleared away.
    fn add(&mut self, session: &SessionId, event: Value) {
        let path = self.path_of(session);
        if path.exists()
            && let Err(error) = SessionFile::open(&path).and_then(|file| file.append([event]))
        {
            self.complaints.tell(format!("cannot write {}: {error}", path.display()));
        }
    }

    /// `occurred_at` dates the session by its log, and not by when the bridge came to it.
    fn header_of(&self, session: &SessionId, next: Option<&SessionEvent>) -> Value {
        let mut header = self.header.clone();
        if let Some(keys) = header.as_object_mut() {
            keys.insert("session".into(), json!(session));
            keys.insert("occurred_at".into(), json!(next.map(|event| event.occurred_at)));
        }
        header
    }

    fn path_of(&self, session: &SessionId) -> PathBuf {
        self.spool.join(spool::file_name(RUNTIME, session))
    }
}
