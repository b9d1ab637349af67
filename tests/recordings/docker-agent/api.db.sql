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
INSERT INTO "session_items" VALUES(1,'e4b89067-cba8-425a-a3d7-fde5a09a9919',0,'message','','{"role":"user","content":"Run the tests","created_at":"2026-12-25T12:37:59Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(2,'e4b89067-cba8-425a-a3d7-fde5a09a9919',1,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_1","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"echo hello\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:37:59Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(3,'e4b89067-cba8-425a-a3d7-fde5a09a9919',2,'message','root','{"role":"tool","content":"hello","tool_call_id":"call_1","created_at":"2026-12-25T12:37:59Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(4,'e4b89067-cba8-425a-a3d7-fde5a09a9919',3,'message','root','{"role":"assistant","content":"All done.","created_at":"2026-12-25T12:37:59Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"stop"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(5,'e4b89067-cba8-425a-a3d7-fde5a09a9919',4,'message','','{"role":"user","content":"Again","created_at":"2026-12-25T12:37:59Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(6,'e4b89067-cba8-425a-a3d7-fde5a09a9919',5,'error',NULL,'{"message":"model failed: error receiving from stream: HTTP 401: bad key","code":"model_error","created_at":"2026-12-25T12:37:59Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(7,'e4b89067-cba8-425a-a3d7-fde5a09a9919',6,'message','','{"role":"user","content":"Hang","created_at":"2026-12-25T12:37:59Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(8,'e4b89067-cba8-425a-a3d7-fde5a09a9919',7,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_2","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"sleep 300\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:37:59Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(9,'e4b89067-cba8-425a-a3d7-fde5a09a9919',8,'message','','{"role":"user","content":"Hang model","created_at":"2026-12-25T12:38:00Z"}',0,NULL,NULL,0,0.0);
CREATE TABLE sessions (
			id TEXT PRIMARY KEY,
			created_at TEXT
		, tools_approved BOOLEAN DEFAULT 0, input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0, title TEXT DEFAULT '', cost REAL DEFAULT 0, send_user_message BOOLEAN DEFAULT 1, max_iterations INTEGER DEFAULT 0, working_dir TEXT DEFAULT '', starred BOOLEAN DEFAULT 0, permissions TEXT DEFAULT '', agent_model_overrides TEXT DEFAULT '{}', custom_models_used TEXT DEFAULT '[]', thinking BOOLEAN DEFAULT 1, parent_id TEXT REFERENCES sessions(id) ON DELETE CASCADE, instruction_context TEXT DEFAULT '', safety_policy TEXT DEFAULT '');
INSERT INTO "sessions" VALUES('e4b89067-cba8-425a-a3d7-fde5a09a9919','2026-12-25T12:37:59Z',1,500,20,'Billing',0.0,1,0,'',0,'','{}','[]',0,NULL,'','unsafe');
CREATE INDEX idx_sessions_parent_id ON sessions(parent_id);
CREATE INDEX idx_session_items_session ON session_items(session_id, position);
CREATE INDEX idx_session_items_session_type ON session_items(session_id, item_type);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('session_items',9);
COMMIT;
