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
INSERT INTO "session_items" VALUES(1,'73b96136-600c-4b6b-8935-1c2d8afac59f',0,'message','','{"role":"user","content":"Make two files","created_at":"2026-12-25T12:37:45Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(2,'73b96136-600c-4b6b-8935-1c2d8afac59f',1,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_1","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"touch a\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:37:45Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(3,'73b96136-600c-4b6b-8935-1c2d8afac59f',2,'message','root','{"role":"tool","content":"\u003cno output\u003e","tool_call_id":"call_1","created_at":"2026-12-25T12:37:46Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(4,'73b96136-600c-4b6b-8935-1c2d8afac59f',3,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_2","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"touch b\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:37:46Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(5,'73b96136-600c-4b6b-8935-1c2d8afac59f',4,'message','root','{"role":"tool","content":"The user rejected the tool call.","tool_call_id":"call_2","is_error":true,"created_at":"2026-12-25T12:37:47Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(6,'73b96136-600c-4b6b-8935-1c2d8afac59f',5,'message','root','{"role":"assistant","content":"One ran.","created_at":"2026-12-25T12:37:47Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"stop"}',0,NULL,NULL,0,0.0);
CREATE TABLE sessions (
			id TEXT PRIMARY KEY,
			created_at TEXT
		, tools_approved BOOLEAN DEFAULT 0, input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0, title TEXT DEFAULT '', cost REAL DEFAULT 0, send_user_message BOOLEAN DEFAULT 1, max_iterations INTEGER DEFAULT 0, working_dir TEXT DEFAULT '', starred BOOLEAN DEFAULT 0, permissions TEXT DEFAULT '', agent_model_overrides TEXT DEFAULT '{}', custom_models_used TEXT DEFAULT '[]', thinking BOOLEAN DEFAULT 1, parent_id TEXT REFERENCES sessions(id) ON DELETE CASCADE, instruction_context TEXT DEFAULT '', safety_policy TEXT DEFAULT '');
INSERT INTO "sessions" VALUES('73b96136-600c-4b6b-8935-1c2d8afac59f','2026-12-25T12:37:44Z',0,500,20,'Fix the billing tests',0.0,1,0,'/home/user/project',0,'','{}','[]',0,NULL,'','');
CREATE INDEX idx_sessions_parent_id ON sessions(parent_id);
CREATE INDEX idx_session_items_session ON session_items(session_id, position);
CREATE INDEX idx_session_items_session_type ON session_items(session_id, item_type);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('session_items',6);
COMMIT;
