// Written by `turnwatch install pi`, and removed by `turnwatch uninstall pi`.
//
// Tells turnwatch which process runs this session, and what pi's session file does not show. Takes cancel,
// compact, steer and answers to dialogs on a private Unix socket. With no order, pi does what it would without it.

import { execFileSync } from "node:child_process";
import crypto from "node:crypto";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { LINUX, append, mask, orderServer, pidNamespace, socketFolder, spoolFile, spoolFolder } from "../reporting.js";

// Older releases have another package name. Then the version stays unknown, and an editor takes no answer.
const { VERSION: version, ExtensionEditorComponent } = await import("@earendil-works/pi-coding-agent").catch(() => ({}));

const PREVIEW = 200;
const OTHER_DIALOG = "dialog"; // the request for one that an extension draws itself
const WARNINGS = {
  cancel: "Queued steers are not sent: pi's terminal puts them back in its editor.",
  compact: "If a turn is running, this cancels it first.",
};

/** With the pid, this identifies the process. If it is empty, turnwatch does not offer to terminate it. */
function processStart() {
  try {
    if (LINUX) return fs.readFileSync("/proc/self/stat", "utf8").split(") ").at(-1).split(" ")[19];
    const options = { env: { LC_ALL: "C", TZ: "UTC" }, encoding: "utf8", stdio: ["ignore", "pipe", "ignore"], timeout: 2000 };
    return execFileSync("/bin/ps", ["-o", "lstart=", "-p", String(process.pid)], options).trim();
  } catch {
    return "";
  }
}

/** Leaves a link to a session folder that `--session-dir` or `--agent-dir` chose, since pi hides its arguments. */
function reportFolder(folder, cwd) {
  const within = (inner, outer) => !path.relative(outer, inner).startsWith("..");
  if (!folder || within(folder, path.join(os.homedir(), ".pi", "agent", "sessions"))) return;
  if (within(cwd, folder) || within(os.homedir(), folder)) return; // too much to search
  const links = path.join(spoolFolder(), "..", "pi-session-folders");
  fs.mkdirSync(links, { recursive: true, mode: 0o700 });
  const name = crypto.createHash("sha256").update(path.resolve(folder)).digest("hex").slice(0, 16);
  try {
    fs.symlinkSync(path.resolve(folder), path.join(links, name));
  } catch (error) {
    if (error.code !== "EEXIST") throw error;
  }
}

function preview(content, length = PREVIEW) {
  const text = typeof content === "string" ? content : (content ?? []).map((block) => block.text ?? "").join("\n");
  const typed = text.replace(/^<skill name="([^"]*)"[^>]*>[^]*?<\/skill>\s*/, "/skill:$1 ");
  return [...mask(typed).slice(0, length * 2)].slice(0, length).join("");
}

/** An error's text as turnwatch words it from pi's own records: with only the message of the provider's answer. */
function withoutJson(text) {
  const start = text.indexOf("{");
  try {
    const answer = JSON.parse(text.slice(start));
    const message = answer.error?.message ?? answer.message;
    return message && typeof message === "string" ? text.slice(0, start) + message : text;
  } catch {
    return text; // it holds no JSON
  }
}

function diff(file, changes) {
  const lines = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);
  const range = ({ length }) => `${Math.min(length, 1)},${length}`;
  const hunks = changes.flatMap(({ oldText, newText }) => {
    const [old, added] = [lines(oldText), lines(newText)];
    return [`@@ -${range(old)} +${range(added)} @@`, ...old.map((line) => `-${line}`), ...added.map((line) => `+${line}`)];
  });
  return [`--- ${file}`, `+++ ${file}`, ...hunks].join("\n");
}

/** A call in full: its command, its change as a diff, or else all its arguments. */
function describeCall({ tool, args }) {
  const { command, path: file, content, edits, ...rest } = args ?? {};
  const areText = (...values) => values.every((value) => typeof value === "string");
  if (tool === "bash" && areText(command)) return `bash ${command}`;
  if (tool === "write" && areText(file, content)) {
    return `write ${file}, in place of all that it holds\n${diff(file, [{ newText: content }])}`;
  }
  const isPlainEdit = Array.isArray(edits) && edits.every((edit) => areText(edit?.oldText, edit?.newText));
  if (tool === "edit" && areText(file) && isPlainEdit && !Object.keys(rest).length) return `edit ${file}\n${diff(file, edits)}`;
  return `${tool} ${JSON.stringify(args)}`;
}

/** Opens a confirm, select or input dialog. Gives its result, and a function that closes it with a value. */
function openWithSignal(show, [title, second, options]) {
  const closer = new AbortController();
  const signal = options?.signal ? AbortSignal.any([options.signal, closer.signal]) : closer.signal;
  let given;
  const result = show(title, second, { ...options, signal }).then((value) => (closer.signal.aborted ? given : value));
  const close = (value) => {
    given = value;
    closer.abort();
  };
  return { result, close };
}

/** The same for an editor, which takes no signal. Its component is caught while pi builds it. */
function openEditor(show, args) {
  const prototype = ExtensionEditorComponent?.prototype;
  if (!prototype || Object.hasOwn(prototype, "addChild")) return { result: show(...args) };
  let component;
  const { addChild } = prototype;
  prototype.addChild = function (child) {
    component = this;
    return addChild.call(this, child);
  };
  try {
    const result = show(...args);
    return { result, close: component?.onSubmitCallback?.bind(component) };
  } finally {
    delete prototype.addChild;
  }
}

/** Other extensions' dialogs, as requests. Each is still pi's own, and the first answer from either side closes it. */
class Dialogs {
  open = new Map();

  /** All extensions share `ctx.ui`, so its methods are wrapped in place. */
  constructor(report, guard) {
    this.report = report;
    this.guard = guard;
    this.ui = report.ctx.ui;
    this.originals = {};
    for (const method of ["confirm", "select", "input", "editor"]) {
      const show = (this.originals[method] = this.ui[method]);
      this.ui[method] = (...args) => this.show(method, show.bind(this.ui), args);
    }
  }

  unwrap() {
    Object.assign(this.ui, this.originals);
    this.open.clear();
  }

  async show(method, show, args) {
    const request = `dialog-${crypto.randomUUID().slice(0, 8)}`;
    const { result, close } = (method === "editor" ? openEditor : openWithSignal)(show, args);
    const dialog = { method, close, options: method === "select" ? args[1] : undefined, inTurn: this.report.running };
    this.open.set(request, dialog);
    this.guard(() => this.report.write({ type: "request_opened", request, ...this.asked(method, args) }));
    let value;
    try {
      return (value = await result);
    } finally {
      if (this.open.delete(request)) {
        this.guard(() => this.report.write({ type: "request_closed", request, ...this.answered(dialog, value) }));
      }
    }
  }

  asked(method, [title, second]) {
    const { calls, ctx } = this.report;
    const text = mask(method === "confirm" ? `${title}\n${second ?? ""}`.trim() : title);
    const notes = [
      method === "editor" && second && `Your answer replaces this text:\n${second}`,
      method === "input" && second && `Hint: ${second}`,
      calls.size > 1 && "It is about one of these calls:",
      ...[...calls.values()].reverse().map(describeCall),
    ];
    const call = calls.size === 1 ? [...calls.keys()][0] : undefined; // any of several could be asking
    const fields = { text, call, detail: mask(notes.filter(Boolean).join("\n")), cwd: ctx.cwd, complete: calls.size <= 1 };
    if (method === "confirm") return fields;
    const choice = method === "select" ? { options: second.map(mask), free_text: false } : {};
    return { ...fields, kind: "question", questions: [{ text, ...choice }] };
  }

  answered({ method, ordered }, value) {
    if (method === "confirm") return { answer: value ? "approved" : "denied" };
    // What a person typed in the terminal may be a password, and no receipt needs it.
    return value !== undefined && (method === "select" || ordered) ? { answers: [[mask(value)]] } : {};
  }

  answer({ action, request, text, answers }) {
    const dialog = this.open.get(request);
    if (request === OTHER_DIALOG || (dialog && !dialog.close)) throw new Error("only its terminal can answer this dialog");
    if (!dialog || dialog.ordered) throw new Error("that request is no longer waiting");
    if ((dialog.method === "confirm") === (action === "answer")) throw new Error(`this dialog does not take ${action}`);
    const value = action === "answer" ? answers?.[0]?.[0] : action === "approve";
    if (action === "answer" && (typeof value !== "string" || dialog.options?.includes(value) === false)) {
      throw new Error("that is not an answer to this dialog");
    }
    if (action === "deny" && text) {
      if (!this.report.running) throw new Error("no turn is running, so no model is there to tell: deny without a message");
      // A dialog takes only yes or no.
      this.report.pi.sendUserMessage(`The operator denied this. ${text}`, { deliverAs: "steer" });
    }
    dialog.ordered = true;
    dialog.close(value);
  }

  /** Closes the running turn's dialogs as Escape would, since they hold a cancel up. */
  dismiss() {
    for (const { inTurn, ordered, method, close } of this.open.values()) {
      if (inTurn && !ordered) close?.(method === "confirm" ? false : undefined);
    }
  }
}

/** One session's report: a file in turnwatch's native protocol, and the socket that it names. */
class Report {
  turn = ""; // the latest; its id is its first message's timestamp, as in the session file
  running = false;
  asking = false;
  outcome = "completed"; // empty while a deferred reply is still to come
  calls = new Map();
  failedCompactions = 0;
  queued = [];
  lastProgress = new Map();

  constructor(pi, ctx) {
    this.pi = pi;
    this.ctx = ctx;
    this.session = ctx.sessionManager.getSessionId();
    this.file = spoolFile("pi", this.session);
    this.header = {
      type: "turnwatch",
      version: 1,
      runtime: "pi",
      role: "stream",
      session: this.session,
      time: Date.now() / 1000,
      pid: process.pid,
      pid_start: processStart(),
      pid_namespace: pidNamespace(),
      actions: ["cancel", "compact", "steer", ...(ctx.mode === "tui" ? ["approve", "deny", "deny_message", "answer"] : [])],
      warnings: WARNINGS,
    };
    this.write(this.header); // fails now, before there is a socket to clean up
    this.socketFolder = socketFolder("turnwatch-pi-");
    this.header.socket = path.join(this.socketFolder, "socket");
    this.server = orderServer((order) => this.carryOut(order));
    this.server.on("error", (error) => this.write({ type: "notice", text: `No control: ${error.message}` }));
    this.server.listen(this.header.socket).unref();
    this.write(this.header);
    this.write({ type: "session", cwd: ctx.cwd, model: ctx.model?.id, version });
    this.usage();
  }

  write(event) {
    append(this.file, event);
  }

  close(ended) {
    this.dialogs?.unwrap();
    this.server.close();
    fs.rmSync(this.socketFolder, { recursive: true, force: true });
    if (!ended) return;
    if (this.running) this.settle(true);
    this.write({ type: "session_ended" });
  }

  usage() {
    const usage = this.ctx.getContextUsage();
    if (usage) this.write({ type: "usage", context_limit: usage.contextWindow });
  }

  progress(call = "") {
    if (Date.now() - (this.lastProgress.get(call) ?? 0) < 5000) return;
    this.lastProgress.set(call, Date.now());
    this.write({ type: "progress", call });
  }

  begin(message) {
    Object.assign(this, { turn: String(message.timestamp), running: true, outcome: "completed", failedCompactions: 0 });
    this.write(this.header); // another process may have opened this session since
    this.write({ type: "turn_started", turn: this.turn });
  }

  message(message) {
    const text = preview(message.content);
    if (message.role === "user" && this.running) {
      // pi expands templates after it queues them, so the text may differ.
      const [queued] = this.queued.splice(Math.max(this.queued.indexOf(text), 0), 1);
      if (queued !== undefined && queued !== text) this.write({ type: "steer", text: queued, status: "dropped" });
      this.write({ type: "steer", text, status: "delivered" });
    } else if (message.role === "user") {
      this.begin(message);
      this.write({ type: "prompt", text });
    } else if (message.role === "assistant") {
      this.outcome = { error: "failed", aborted: "cancelled", deferred: "" }[message.stopReason] ?? "completed";
      if (this.outcome === "failed") this.error(message.errorMessage, { key: String(message.timestamp) });
      else if (text.trim()) this.write({ type: "reply", text });
    }
  }

  error(text = "", fields) {
    const status = /(?:^|failed: |error \()([45]\d\d)\b/.exec(text)?.[1];
    const cause = status ? { http_status: Number(status), code: undefined } : {};
    this.write({ type: "error", message: preview(withoutJson(text), 1000), ...fields, ...cause });
  }

  settle(aborted) {
    if (!this.ctx.hasPendingMessages()) {
      for (const text of this.queued.splice(0)) this.write({ type: "steer", text, status: "dropped" });
    }
    if (aborted) this.outcome = "cancelled";
    if (this.running && this.outcome) this.write({ type: "turn_ended", turn: this.turn, outcome: this.outcome });
    this.running = false;
    this.lastProgress.clear();
    this.calls.clear();
  }

  compactionFailed({ reason, aborted, errorMessage = "" }) {
    const needless = /Nothing to compact|Already compacted/.test(errorMessage);
    const outcome = aborted ? "cancelled" : needless ? "skipped" : "failed";
    if (outcome === "failed") {
      const key = `compaction-${this.turn || Date.now()}-${++this.failedCompactions}`;
      this.error(errorMessage, { key, code: "compaction.failed", extra: true });
    }
    this.write({ type: "compaction_ended", outcome, trigger: reason, extra: true });
  }

  carryOut(order) {
    const { action, session, turn, text } = order;
    if (session !== this.session) throw new Error("this pi has moved on to another session");
    // Before this process's first turn, an open one is only what a crash left behind.
    if (turn && this.turn && !(this.running && turn === this.turn)) throw new Error("that turn is over");
    if (action === "cancel") {
      if (this.ctx.isIdle()) throw new Error("no turn is running");
      this.ctx.abort();
      this.dialogs?.dismiss();
    } else if (action === "compact") {
      if (this.asking) throw new Error("a dialog is open, and pi would compact only once it is answered");
      this.ctx.compact();
    } else if (action === "steer") {
      if (!this.running && !this.ctx.isIdle()) throw new Error("pi takes no message while it compacts");
      this.pi.sendUserMessage(String(text), { deliverAs: "steer" });
    } else if (this.dialogs && ["approve", "deny", "answer"].includes(action)) {
      this.dialogs.answer(order);
    } else {
      throw new Error(`pi does not take ${action}`);
    }
  }
}

export default function (pi) {
  let report;
  let warned = false;

  // A fault here, such as a full disk, must never fail the agent.
  const guarded = (handle) => (event, ctx) => {
    try {
      handle(event, ctx);
    } catch (error) {
      const text = `turnwatch cannot follow this session: ${error.message}`;
      if (!warned) ctx.mode === "tui" ? ctx.ui.notify(text, "warning") : console.error(text);
      warned = true;
    }
  };
  const on = (name, handle) => pi.on(name, guarded((event) => report && handle(event)));
  const onCall = (name, handle) => on(name, (event) => event.parentToolCallId || handle(event));
  // Over RPC the launcher sees dialogs, and can answer them.
  const onDialog = (name, handle) => on(name, (event) => report.ctx.mode === "tui" && handle(event));

  pi.on("session_start", guarded((_, ctx) => {
    report?.close(false);
    report = undefined;
    report = new Report(pi, ctx);
    if (ctx.mode === "tui") report.dialogs = new Dialogs(report, (write) => guarded(write)(undefined, ctx));
    reportFolder(ctx.sessionManager.getSessionDir(), ctx.cwd);
  }));
  on("session_shutdown", ({ reason }) => {
    const closing = report;
    report = undefined;
    closing.close(reason !== "reload");
  });
  on("model_select", () => report.usage());
  on("input", ({ text, streamingBehavior }) => {
    if (!streamingBehavior || !report.running) return;
    report.queued.push(preview(text));
    report.write({ type: "steer", text: preview(text), status: "queued" });
  });
  on("message_start", ({ message }) => message.role === "assistant" && !report.running && report.begin(message));
  on("message_update", () => report.progress());
  on("message_end", ({ message }) => report.message(message));
  on("agent_settled", ({ aborted }) => report.settle(aborted));
  onCall("tool_execution_start", ({ toolCallId: call, toolName: tool, args }) => {
    report.calls.set(call, { tool, args });
    report.write({ type: "call_started", call, tool, timeout: Number.isFinite(args?.timeout) ? args.timeout : undefined });
  });
  on("tool_execution_update", (event) => report.progress(event.parentToolCallId ?? event.toolCallId));
  onCall("tool_execution_end", ({ toolCallId: call, isError }) => {
    report.calls.delete(call);
    const outcome = !isError ? "ok" : report.ctx.signal?.aborted ? "cancelled" : "failed";
    report.write({ type: "call_ended", call, outcome });
  });
  on("session_before_compact", ({ reason }) => report.write({ type: "compaction_started", trigger: reason }));
  on("session_compact", ({ reason, compactionEntry }) => {
    report.write({ type: "compaction_ended", trigger: reason, tokens_before: compactionEntry.tokensBefore });
  });
  on("session_compact_failed", (event) => report.compactionFailed(event));
  onDialog("ui_prompt_start", ({ kind, title }) => {
    if (kind === "custom" && !report.running) return; // a panel that the user opened
    report.asking = true;
    if (kind !== "custom" && report.dialogs?.open.size) return;
    const call = report.calls.size === 1 ? [...report.calls.keys()][0] : undefined; // any of several could be asking
    const text = mask(title ?? "a dialog");
    report.write({ type: "request_opened", request: OTHER_DIALOG, kind: "question", call, text, complete: false });
  });
  onDialog("ui_prompt_end", () => {
    report.asking = false;
    report.write({ type: "request_closed", request: OTHER_DIALOG });
  });
}
