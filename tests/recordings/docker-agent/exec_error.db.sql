BEGIN TRANSACTION;
CREATE TABLE migrations (
			id INTEGER PRIMARY KEY,
			name TEXT UNIQUE NOT NULL,
			description TEXT,
			applied_at TEXT NOT NULL
		);
CREATE TABLE session_items (
					id INTEGER PRIMARY KEY AUTOINCREMENT,
					session_id TEXT NOT NULL,
					position INTEGER NOT NULL,
					item_type TEXT NOT NULL,
					agent_name TEXT,
					message_json TEXT,
					implicit BOOLEAN DEFAULT 0,
					subsession_id TEXT,
					summary_text TEXT, first_kept_entry INTEGER DEFAULT 0, cost REAL NOT NULL DEFAULT 0,
					FOREIGN KEY (session_id) REFERENCES sessions(id) ON DELETE CASCADE,
					FOREIGN KEY (subsession_id) REFERENCES sessions(id) ON DELETE SET NULL
				);
INSERT INTO "session_items" VALUES(1,'8c6caec9-2074-4646-88cd-40dbd80cdda3',0,'message','','{"role":"user","content":"Run the tests","created_at":"2026-12-25T12:38:02Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(2,'8c6caec9-2074-4646-88cd-40dbd80cdda3',1,'error',NULL,'{"message":"model failed: error receiving from stream: HTTP 401: bad key","code":"model_error","created_at":"2026-12-25T12:38:02Z"}',0,NULL,NULL,0,0.0);
CREATE TABLE sessions (
			id TEXT PRIMARY KEY,
			created_at TEXT
		, tools_approved BOOLEAN DEFAULT 0, input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0, title TEXT DEFAULT '', cost REAL DEFAULT 0, send_user_message BOOLEAN DEFAULT 1, max_iterations INTEGER DEFAULT 0, working_dir TEXT DEFAULT '', starred BOOLEAN DEFAULT 0, permissions TEXT DEFAULT '', agent_model_overrides TEXT DEFAULT '{}', custom_models_used TEXT DEFAULT '[]', thinking BOOLEAN DEFAULT 1, parent_id TEXT REFERENCES sessions(id) ON DELETE CASCADE, instruction_context TEXT DEFAULT '', safety_policy TEXT DEFAULT '');
INSERT INTO "sessions" VALUES('8c6caec9-2074-4646-88cd-40dbd80cdda3','2026-12-25T12:38:02Z',0,0,0,'Running agent',0.0,1,0,'/home/user/project',0,'','{}','[]',0,NULL,'','');
CREATE INDEX idx_sessions_parent_id ON sessions(parent_id);
CREATE INDEX idx_session_items_session ON session_items(session_id, position);
CREATE INDEX idx_session_items_session_type ON session_items(session_id, item_type);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('session_items',2);
COMMIT;
