//! Turning events into spool lines.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::spool::Queue;

const LONGEST_TEXT: usize = 32 * 1024;

/// Reports what only the host knows. Cheap to clone, and no call blocks.
#[derive(Clone)]
pub struct Reporter(pub(crate) Queue);

impl Reporter {
    /// Names the session in turnwatch's list. Without a title, the first prompt is shown.
    pub fn title(&self, title: &str) {
        self.emit(json!({"type": "session", "title": title}));
    }

    /// Records an error from outside a turn, such as a workflow's. A code that turnwatch does not know is
    /// kept as it is spelled.
    pub fn error(&self, code: &str, message: &str) {
        self.emit(json!({"type": "error", "code": code, "message": message, "key": crate::unique_id()}));
    }

    pub(crate) fn emit(&self, event: Value) {
        self.0.push(line(event));
    }
}

/// The event with its time, without the nulls that the protocol does not take, and with long texts cut.
/// A cut event has `complete: false`, so that nobody approves a part for the whole.
pub fn line(mut event: Value) -> String {
    let cut = shorten(&mut event);
    if let Some(fields) = event.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        fields.insert("time".into(), now.as_secs_f64().into());
        fields.extend(cut.then(|| ("complete".into(), false.into())));
    }
    event.to_string()
}

/// Returns whether anything was cut.
fn shorten(value: &mut Value) -> bool {
    match value {
        Value::String(text) if text.len() > LONGEST_TEXT => {
            // A command's verdict is often on its last lines, so keep both ends.
            let end = text.ceil_char_boundary(text.len() - LONGEST_TEXT / 2);
            text.replace_range(text.floor_char_boundary(LONGEST_TEXT / 2)..end, "\n…\n");
            true
        }
        Value::Array(items) => items.iter_mut().fold(false, |cut, item| shorten(item) | cut),
        Value::Object(fields) => fields.values_mut().fold(false, |cut, item| shorten(item) | cut),
        _ => false,
    }
}

/// Lets one sign of life through each second, since a model may send hundreds.
#[derive(Default)]
pub struct Pulse(Option<Instant>);

impl Pulse {
    pub fn is_due(&mut self) -> bool {
        let due = self.0.is_none_or(|last| last.elapsed() >= Duration::from_secs(1));
        if due {
            self.0 = Some(Instant::now());
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_whole_characters() {
        let text = format!("a{}end", "€".repeat(LONGEST_TEXT));
        let event: Value = serde_json::from_str(&line(json!({"in": [text], "key": null}))).unwrap();
        let kept = event["in"][0].as_str().unwrap();
        assert!(kept.starts_with("a€") && kept.ends_with("€end") && kept.len() < LONGEST_TEXT + 10);
        assert!(event.get("key").is_none() && event["time"].is_f64());
        assert_eq!(event["complete"], false);
    }
}
