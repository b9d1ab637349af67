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
INSERT INTO "session_items" VALUES(1,'59411e72-753b-4f77-b115-811882f6a0f7',0,'message','','{"role":"user","content":"Try 1","created_at":"2026-12-25T12:38:12Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(2,'59411e72-753b-4f77-b115-811882f6a0f7',1,'error',NULL,'{"message":"model failed: error receiving from stream: HTTP 401: Incorrect API key provided","code":"model_error","created_at":"2026-12-25T12:38:12Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(3,'59411e72-753b-4f77-b115-811882f6a0f7',2,'message','','{"role":"user","content":"Try 2","created_at":"2026-12-25T12:38:13Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(4,'59411e72-753b-4f77-b115-811882f6a0f7',3,'error',NULL,'{"message":"model failed: error receiving from stream: HTTP 429: Rate limit reached","code":"rate_limited","created_at":"2026-12-25T12:38:14Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(5,'59411e72-753b-4f77-b115-811882f6a0f7',4,'message','','{"role":"user","content":"Try 3","created_at":"2026-12-25T12:38:14Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(6,'59411e72-753b-4f77-b115-811882f6a0f7',5,'error',NULL,'{"message":"model failed: error receiving from stream: HTTP 500: Internal error","code":"model_error","created_at":"2026-12-25T12:38:19Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(7,'59411e72-753b-4f77-b115-811882f6a0f7',6,'message','','{"role":"user","content":"Try 4","created_at":"2026-12-25T12:38:19Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(8,'59411e72-753b-4f77-b115-811882f6a0f7',7,'error',NULL,'{"message":"model failed: error receiving from stream: HTTP 400: Unsupported parameter","code":"model_error","created_at":"2026-12-25T12:38:19Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(9,'59411e72-753b-4f77-b115-811882f6a0f7',8,'message','','{"role":"user","content":"Try 5","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(10,'59411e72-753b-4f77-b115-811882f6a0f7',9,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_1","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"echo same\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:38:20Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(11,'59411e72-753b-4f77-b115-811882f6a0f7',10,'message','root','{"role":"tool","content":"same","tool_call_id":"call_1","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(12,'59411e72-753b-4f77-b115-811882f6a0f7',11,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_2","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"echo same\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:38:20Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(13,'59411e72-753b-4f77-b115-811882f6a0f7',12,'message','root','{"role":"tool","content":"same","tool_call_id":"call_2","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(14,'59411e72-753b-4f77-b115-811882f6a0f7',13,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_3","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"echo same\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:38:20Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(15,'59411e72-753b-4f77-b115-811882f6a0f7',14,'message','root','{"role":"tool","content":"same","tool_call_id":"call_3","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(16,'59411e72-753b-4f77-b115-811882f6a0f7',15,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_4","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"echo same\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:38:20Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(17,'59411e72-753b-4f77-b115-811882f6a0f7',16,'message','root','{"role":"tool","content":"same","tool_call_id":"call_4","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(18,'59411e72-753b-4f77-b115-811882f6a0f7',17,'message','root','{"role":"assistant","content":"","tool_calls":[{"id":"call_5","type":"function","function":{"name":"shell","arguments":"{\"cmd\": \"echo same\"}"}}],"tool_definitions":[{"name":"shell","category":"shell","description":"Executes the given shell command in the user''s default shell.","parameters":{"type":"object","properties":{"cmd":{"type":"string","description":"Shell command"},"cwd":{"type":"string","description":"Working directory (default \".\")"},"timeout":{"type":"integer","description":"Timeout in seconds (default 30)"}},"required":["cmd"],"additionalProperties":false},"annotations":{"title":"Shell"},"outputSchema":{"type":"string"}}],"created_at":"2026-12-25T12:38:20Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"tool_calls"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(19,'59411e72-753b-4f77-b115-811882f6a0f7',18,'message','root','{"role":"tool","content":"same","tool_call_id":"call_5","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(20,'59411e72-753b-4f77-b115-811882f6a0f7',19,'error',NULL,'{"message":"Agent terminated: detected 5 consecutive identical calls to shell. This indicates a degenerate loop where the model is not making progress.","code":"loop_detected","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(21,'59411e72-753b-4f77-b115-811882f6a0f7',20,'message','','{"role":"user","content":"Try 6","created_at":"2026-12-25T12:38:20Z"}',0,NULL,NULL,0,0.0);
INSERT INTO "session_items" VALUES(22,'59411e72-753b-4f77-b115-811882f6a0f7',21,'message','root','{"role":"assistant","content":"Fine now.","created_at":"2026-12-25T12:38:20Z","usage":{"input_tokens":500,"output_tokens":20,"cached_input_tokens":0,"cached_write_tokens":0},"model":"local/fake-1","finish_reason":"stop"}',0,NULL,NULL,0,0.0);
CREATE TABLE sessions (
			id TEXT PRIMARY KEY,
			created_at TEXT
		, tools_approved BOOLEAN DEFAULT 0, input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0, title TEXT DEFAULT '', cost REAL DEFAULT 0, send_user_message BOOLEAN DEFAULT 1, max_iterations INTEGER DEFAULT 0, working_dir TEXT DEFAULT '', starred BOOLEAN DEFAULT 0, permissions TEXT DEFAULT '', agent_model_overrides TEXT DEFAULT '{}', custom_models_used TEXT DEFAULT '[]', thinking BOOLEAN DEFAULT 1, parent_id TEXT REFERENCES sessions(id) ON DELETE CASCADE, instruction_context TEXT DEFAULT '', safety_policy TEXT DEFAULT '');
INSERT INTO "sessions" VALUES('59411e72-753b-4f77-b115-811882f6a0f7','2026-12-25T12:38:11Z',1,500,20,'Fix the billing tests',0.0,1,0,'/home/user/project',0,'','{}','[]',0,NULL,'','unsafe');
CREATE INDEX idx_sessions_parent_id ON sessions(parent_id);
CREATE INDEX idx_session_items_session ON session_items(session_id, position);
CREATE INDEX idx_session_items_session_type ON session_items(session_id, item_type);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('session_items',22);
COMMIT;
