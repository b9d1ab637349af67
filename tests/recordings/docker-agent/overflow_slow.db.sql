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
INSERT INTO "session_items" VALUES(1,'55a53fb1-d22e-436e-808a-3240d6c5d6a3',0,'message','','{"role":"user","content":"Read everything","created_at":"2026-12-25T13:12:58Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(2,'55a53fb1-d22e-436e-808a-3240d6c5d6a3',1,'message','root','{"role":"assistant","content":"First answer.","created_at":"2026-12-25T13:12:58Z","usage":{"input_tokens":6000,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"stop"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(3,'55a53fb1-d22e-436e-808a-3240d6c5d6a3',2,'message','','{"role":"user","content":"Now more","created_at":"2026-12-25T13:12:58Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(4,'55a53fb1-d22e-436e-808a-3240d6c5d6a3',3,'summary',NULL,NULL,0,NULL,'Summary of the work so far.',3,0.0);
INSERT INTO "session_items" VALUES(5,'55a53fb1-d22e-436e-808a-3240d6c5d6a3',4,'message','root','{"role":"assistant","content":"Fits now.","created_at":"2026-12-25T13:13:07Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"stop"}',0,NULL,NULL,0,0.0);
CREATE TABLE sessions (
			id TEXT PRIMARY KEY,
			created_at TEXT
		, tools_approved BOOLEAN DEFAULT 0, input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0, title TEXT DEFAULT '', cost REAL DEFAULT 0, send_user_message BOOLEAN DEFAULT 1, max_iterations INTEGER DEFAULT 0, working_dir TEXT DEFAULT '', starred BOOLEAN DEFAULT 0, permissions TEXT DEFAULT '', agent_model_overrides TEXT DEFAULT '{}', custom_models_used TEXT DEFAULT '[]', thinking BOOLEAN DEFAULT 1, parent_id TEXT REFERENCES sessions(id) ON DELETE CASCADE, instruction_context TEXT DEFAULT '', safety_policy TEXT DEFAULT '');
INSERT INTO "sessions" VALUES('55a53fb1-d22e-436e-808a-3240d6c5d6a3','2026-12-25T13:12:56Z',1,500,20,'Fix the billing tests',0.0,1,0,'/home/user/project',0,'','{}','[]',0,NULL,'','unsafe');
CREATE INDEX idx_sessions_parent_id ON sessions(parent_id);
CREATE INDEX idx_session_items_session ON session_items(session_id, position);
CREATE INDEX idx_session_items_session_type ON session_items(session_id, item_type);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('session_items',5);
COMMIT;
