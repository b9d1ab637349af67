//! Actions that only the host can carry out, because between turns it holds the conversation.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use tokio::sync::Notify;

use crate::control::{Answer, Request};
use crate::lock;

/// Less than the five seconds that turnwatch waits for an answer.
const PATIENCE: Duration = Duration::from_secs(4);

/// What the operator asked of a session in which nothing runs. Pass it to the bridge's `carry_out`, or
/// drop it to refuse.
pub struct Order {
    pub(crate) request: Request,
    answer: Sender<Answer>,
}

impl Order {
    /// Returns whether the order was accepted.
    pub(crate) fn answer(&self, answer: Answer) -> bool {
        let accepted = answer.is_ok();
        let _ = self.answer.send(answer); // turnwatch may have stopped waiting
        accepted
    }
}

#[derive(Default)]
pub struct Orders {
    offered: Mutex<Option<Order>>,
    arrived: Notify,
}

impl Orders {
    /// Blocks the socket's thread until the host answers. An order that it does not take is withdrawn.
    pub fn offer(&self, request: Request) -> Answer {
        let (answer, answered) = mpsc::channel();
        *lock(&self.offered) = Some(Order { request, answer });
        self.arrived.notify_one();
        match answered.recv_timeout(PATIENCE) {
            Ok(answer) => answer,
            Err(RecvTimeoutError::Disconnected) => Err("the host declined".into()),
            Err(RecvTimeoutError::Timeout) => match lock(&self.offered).take() {
                Some(_) => {
                    Err("the host takes no orders between turns: it must await the bridge's order()".into())
                }
                None => Ok(()),
            },
        }
    }

    pub async fn next(&self) -> Order {
        loop {
            if let Some(order) = lock(&self.offered).take() {
                return order;
            }
            self.arrived.notified().await;
        }
    }
}
