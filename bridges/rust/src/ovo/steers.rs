//! The operator's messages on their way into a running turn.

use std::sync::Arc;

use ovo::{Message, Role};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::Reporter;
use crate::control::Answer;

pub type Interjections = Arc<tokio::sync::Mutex<UnboundedReceiver<Message>>>;

pub struct Steers {
    pub hosts_sender: Option<UnboundedSender<Message>>,
    /// The channel that the host gave the latest turn.
    hosts_receiver: Option<Interjections>,
    own: (UnboundedSender<Message>, Interjections),
    queued: Vec<String>,
    reporter: Reporter,
}

impl Steers {
    pub fn new(reporter: Reporter) -> Self {
        let (sender, receiver) = unbounded_channel();
        let own = (sender, Arc::new(receiver.into()));
        Self { hosts_sender: None, hosts_receiver: None, own, queued: Vec::new(), reporter }
    }

    /// Gives a turn the bridge's channel, unless it has the host's.
    pub fn begin_turn(&mut self, channel: &mut Option<Interjections>) {
        self.hosts_receiver = channel.clone();
        channel.get_or_insert_with(|| self.own.1.clone());
    }

    pub fn queue(&mut self, text: String) -> Answer {
        let sender =
            if self.hosts_receiver.is_some() { self.hosts_sender.as_ref() } else { Some(&self.own.0) };
        let sender = sender.ok_or("the host has its own channel for this: see OvoBridge::steer_through")?;
        sender.send(Message::user(&text)).map_err(|_| "the host's channel is closed")?;
        self.reporter.emit(json!({"type": "steer", "status": "queued", "text": text}));
        self.queued.push(text);
        Ok(())
    }

    /// Ovo took a message from the channel, be it the operator's or the host's.
    pub fn on_delivered(&mut self, text: &str) {
        self.forget(text);
        self.reporter.emit(json!({"type": "steer", "text": text}));
    }

    /// A cancel takes back what still waits, or it would reach the next task.
    pub fn end_turn(&mut self, cancelled: bool) {
        let hosts = self.hosts_sender.clone().zip(self.hosts_receiver.take());
        if cancelled {
            std::iter::once(self.own.clone()).chain(hosts).for_each(|channel| self.take_back(channel));
        }
    }

    /// The host's own messages go back into the channel, in their order.
    fn take_back(&mut self, (sender, receiver): (UnboundedSender<Message>, Interjections)) {
        if self.queued.is_empty() {
            return;
        }
        let Ok(mut receiver) = receiver.try_lock() else {
            return crate::warn("a steer outlasts its cancelled turn, as the host holds the channel's lock");
        };
        for message in std::iter::from_fn(|| receiver.try_recv().ok()).collect::<Vec<_>>() {
            if message.role == Role::User && self.forget(&message.text()) {
                self.reporter.emit(json!({"type": "steer", "status": "dropped", "text": message.text()}));
            } else if sender.send(message).is_err() {
                crate::warn("a message of the host's is lost, as its channel is closed");
            }
        }
    }

    /// Returns whether the text was one of the operator's.
    fn forget(&mut self, text: &str) -> bool {
        self.queued.iter().position(|queued| queued == text).map(|place| self.queued.remove(place)).is_some()
    }
}
