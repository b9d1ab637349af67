//! Asking the store which sessions have changed. The platform can only list one owner's, and all of them.

use std::error::Error;
use std::time::Duration;

use af_context::SessionId;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{Connection, PgConnection, Row};

use super::host::{Host, Owner};

const PATIENCE: Duration = Duration::from_secs(20);

// The join gives the database's clock even when no session has changed.
const QUERY: &str = "\
    SELECT extract(epoch FROM now())::float8 AS now, row_security_active('agent.sessions') AS fenced, \
        id::text, tenant_id, subject_id, last_event_seq, to_json(updated_at) #>> '{}' AS updated, \
        active_run_id IS NOT NULL AS active, deleted_at IS NOT NULL AS deleted, id IS NOT NULL AS found \
    FROM (SELECT) AS clock LEFT JOIN agent.sessions \
        ON updated_at > to_timestamp($1) OR ($2 AND active_run_id IS NOT NULL) \
    ORDER BY updated_at DESC";

/// Where a session's log ends.
pub struct Head {
    pub session: SessionId,
    pub owner: Owner,
    pub seq: u64,
    /// In RFC 3339.
    pub updated: String,
    pub active: bool,
    pub deleted: bool,
}

pub struct Changes {
    options: PgConnectOptions,
    connection: Option<PgConnection>,
}

impl Changes {
    pub fn new(url: &str) -> Result<Self, sqlx::Error> {
        let options: PgConnectOptions = url.parse()?;
        // With no named statements, it works through a pooler too.
        Ok(Self {
            options: options.application_name("turnwatch-bridge").statement_cache_capacity(0),
            connection: None,
        })
    }

    /// Names the database, without its credentials.
    pub fn database(&self) -> String {
        let options = &self.options;
        let host = options.get_socket().map_or(options.get_host().into(), |path| path.to_string_lossy());
        format!("{host}:{}/{}", options.get_port(), options.get_database().unwrap_or(options.get_username()))
    }

    /// The database's time, and the sessions that changed after `time`, the latest first. `or_active` adds
    /// older ones that have a run.
    pub fn since(&mut self, host: &Host, time: f64, or_active: bool) -> Result<(f64, Vec<Head>), String> {
        let (options, connection) = (self.options.clone(), self.connection.take());
        let ask = async move {
            let mut connection = match connection {
                Some(connection) => connection,
                None => PgConnection::connect_with(&options).await?,
            };
            let query = sqlx::query(QUERY).persistent(false).bind(time).bind(or_active);
            Ok::<_, sqlx::Error>((query.fetch_all(&mut connection).await?, connection))
        };
        // Unlike a call to the platform this can be dropped, and with it a connection that hangs.
        let answer = host.read(PATIENCE * 2, async { tokio::time::timeout(PATIENCE, ask).await })?;
        let (rows, connection) = answer.map_err(|error| error.to_string())?;
        self.connection = Some(connection);
        heads(&rows).map_err(|error| error.to_string())
    }
}

fn heads(rows: &[PgRow]) -> Result<(f64, Vec<Head>), Box<dyn Error>> {
    let first = rows.first().ok_or("the database gave no row")?;
    if first.try_get("fenced")? {
        return Err("row security hides them from this role: give the URL of the worker role".into());
    }
    let heads =
        if first.try_get("found")? { rows.iter().map(head).collect::<Result<_, _>>()? } else { Vec::new() };
    Ok((first.try_get("now")?, heads))
}

fn head(row: &PgRow) -> Result<Head, Box<dyn Error>> {
    let text = |column| row.try_get::<&str, _>(column);
    Ok(Head {
        session: text("id")?.parse()?,
        owner: Owner { tenant: text("tenant_id")?.parse()?, subject: text("subject_id")?.parse()? },
        seq: row.try_get::<i64, _>("last_event_seq")?.try_into()?,
        updated: text("updated")?.into(),
        active: row.try_get("active")?,
        deleted: row.try_get("deleted")?,
    })
}
