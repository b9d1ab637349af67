// Written by `turnwatch install copilot-cli`, and removed by `turnwatch uninstall copilot-cli`.
//
// Tells turnwatch what Copilot's session file does not show, and takes its orders on a private Unix socket. It runs
// in a process of its own and registers no hook or tool, so Copilot never waits for it.

import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { isDeepStrictEqual } from "node:util";
import { joinSession } from "@github/copilot-sdk/extension";
import { append, mask, orderServer, pidNamespace, socketFolder, spoolFile } from "../reporting.js";

const PREVIEW = 200;
const SIGN_OF_LIFE_EVERY = 5000;
const LAST_FAILURE_ENDS_WITHIN = 3000;
const ACCEPT = "Accept";
const WARNINGS = {
  cancel: "Pending steers and queued prompts are dropped. Commands and sub-agents in the background go on.",
  steer: "A command that is running is moved to the background.",
};
// Dialogs that turnwatch shows, but cannot answer.
const OTHER_DIALOGS = {
  auto_mode_switch: "A rate limit was reached. Switch to the model Auto?",
  session_limits_exhausted: "The session's limit of credits was reached. Go on?",
};

const preview = (text, length = PREVIEW) => mask(text).slice(0, length).toWellFormed();

function ensure(condition, reasonToRefuse) {
  if (!condition) throw new Error(reasonToRefuse);
}

/** One field of a form: its question, and the value for an answer's labels. */
function field([id, schema], takesOwnWords) {
  const list = schema.items ?? schema;
  const listed = list.enum?.map((value, index) => [list.enumNames?.[index] ?? value, value]);
  const titled = (list.oneOf ?? list.anyOf)?.map((choice) => [choice.title ?? choice.const, choice.const]);
  const pairs = schema.type === "boolean" ? [["Yes", true], ["No", false]] : (listed ?? titled ?? []);
  const choices = new Map(pairs.map(([label, value]) => [mask(label), value]));
  const question = {
    id,
    text: mask([schema.title || id, schema.description].filter(Boolean).join(": ")),
    options: [...choices.keys()],
    multiple: schema.type === "array",
    free_text: !pairs.length || (takesOwnWords && schema.type !== "boolean"),
  };
  const valueOf = (text) => {
    ensure(choices.size === pairs.length, "two of its options have one label: answer it in Copilot");
    if (choices.has(text)) return choices.get(text);
    if (schema.type !== "number" && schema.type !== "integer") return text;
    const number = Number(text);
    const isWhole = schema.type === "integer";
    ensure(isWhole ? Number.isInteger(number) : Number.isFinite(number), `"${text}" is not a ${isWhole ? "whole " : ""}number`);
    ensure(!(number < schema.minimum || number > schema.maximum), `${number} is outside the range of "${question.text}"`);
    return number;
  };
  return { question, value: (texts) => (question.multiple ? texts.map(valueOf) : valueOf(texts[0])) };
}

/**
 * For each kind of dialog: what is `shown`, the `reply` for an operator's answers, the `dismissal`, and how to `send` either.
 * Copilot's own dialog stays open, and the first answer from either side closes it.
 */
const DIALOGS = {
  elicitation({ requestId, message, mode, url, requestedSchema, elicitationSource }) {
    if (mode === "url") return { shown: { text: mask(message), detail: mask(url), complete: false } };
    const fields = Object.entries(requestedSchema?.properties ?? {}).map((entry) => field(entry, !elicitationSource));
    const values = (answers) => fields.map(({ question, value }, index) => [question.id, value(answers[index])]);
    const confirm = { text: mask(message), options: [ACCEPT], free_text: false };
    return {
      shown: { text: mask(message), questions: fields.length ? fields.map(({ question }) => question) : [confirm] },
      reply: (answers) => ({ action: "accept", content: Object.fromEntries(values(answers)) }),
      dismissal: { action: "cancel" },
      send: (ui, result) => ui.handlePendingElicitation({ requestId, result }),
    };
  },
  user_input({ requestId, question, choices = [], allowFreeform }) {
    const text = mask(question);
    return {
      shown: { text, questions: [{ text, options: choices.map(mask), free_text: allowFreeform !== false }] },
      reply: ([[answer]]) => ({ answer, wasFreeform: !choices.includes(answer) }),
      dismissal: { answer: "", wasFreeform: true },
      send: (ui, response) => ui.handlePendingUserInput({ requestId, response }),
    };
  },
  exit_plan_mode({ requestId, summary, planContent }) {
    const text = mask([summary, planContent].filter(Boolean).join("\n\n"));
    return {
      shown: { text, plan: true, questions: [{ text: "Accept this plan?", options: [ACCEPT] }] },
      reply: ([[answer]]) => (answer === ACCEPT ? { approved: true, selectedAction: "interactive" } : { approved: false, feedback: answer }),
      dismissal: { approved: false },
      send: (ui, response) => ui.handlePendingExitPlanMode({ requestId, response }),
    };
  },
};

/** One session's report: a file in turnwatch's native protocol, and the socket that it names. */
class Report {
  turn = ""; // of the running turn: the id of the event that began it, as in the session's file
  hasBegun = false;
  isWoken = false; // by a notification, since the last turn
  prompted = false;
  outcome = "completed";
  dialogs = new Map();
  steers = []; // those that are pending
  messages = 0;
  compactions = 0;
  lastSigns = new Map();

  constructor(session) {
    this.session = session;
    this.file = spoolFile("copilot-cli", session.sessionId);
    this.isUnused = !fs.existsSync(this.file);
    const folder = socketFolder("turnwatch-");
    process.on("exit", () => {
      fs.rmSync(folder, { recursive: true, force: true });
      if (this.isUnused) fs.rmSync(this.file, { force: true }); // Copilot keeps no session that had no prompt either
    });
    for (const signal of ["SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit());
    // With no `pid_start`, turnwatch does not offer to terminate this process, which is not the agent.
    this.header = {
      type: "turnwatch",
      version: 1,
      runtime: "copilot-cli",
      role: "stream",
      session: session.sessionId,
      pid: process.pid,
      pid_namespace: pidNamespace(),
      socket: path.join(folder, "copilot-extension"),
      actions: ["cancel", "compact", "steer", "answer"],
      warnings: WARNINGS,
    };
    const server = orderServer((order) => this.carryOut(order)).on("error", (error) => this.warn(error));
    server.listen(this.header.socket).unref();
    this.write(this.header);
    this.write({ type: "session", cwd: process.cwd() });
  }

  /** A fault here, such as a full disk, is told once and stops nothing. */
  warn(error) {
    if (this.warned) return;
    this.warned = true;
    this.session.log(`turnwatch cannot follow this session: ${error.message}`, { level: "warning", ephemeral: true }).catch(console.error);
  }

  write(event) {
    try {
      const isNew = !fs.existsSync(this.file) && event !== this.header; // turnwatch removes old spool files
      append(this.file, ...(isNew ? [this.header, event] : [event]));
    } catch (error) {
      this.warn(error);
    }
  }

  // What happens

  async observe({ type, id, agentId, timestamp, data = {} }) {
    const [kind, stage] = type.split(".");
    const time = Date.parse(timestamp) / 1000 || undefined;
    const write = (event) => this.write({ ...(time && { time }), ...event });
    if (kind in DIALOGS || kind in OTHER_DIALOGS) return stage === "requested" ? this.opened(kind, data) : this.closed(data);
    if (agentId || data.parentToolCallId) return; // the session's file has all of a sub-agent but its retries
    switch (type) {
      case "user.message":
        return this.userMessage(id, data, write);
      case "system.notification":
        return (this.isWoken = !this.turn);
      case "assistant.turn_start":
        return this.turn || this.begin(id, write);
      case "assistant.message":
        if (this.isWoken) this.begin(id, write);
        this.prompted = true;
        if (this.outcome === "failed") this.outcome = "completed";
        return this.turn && data.content?.trim() && write({ type: "reply", text: preview(data.content) });
      case "assistant.streaming_delta":
      case "assistant.message_delta":
      case "assistant.reasoning_delta":
      case "assistant.tool_call_delta":
        return this.signOfLife("");
      case "tool.execution_partial_result":
      case "tool.execution_progress":
        return this.signOfLife(data.toolCallId);
      case "tool.execution_start":
        return this.turn && write({ type: "call_started", call: data.toolCallId, tool: data.toolName });
      case "tool.execution_complete": {
        const outcome = data.success ? "ok" : ["denied", "rejected"].includes(data.error?.code) ? "denied" : "failed";
        this.lastSigns.delete(data.toolCallId);
        return this.turn && !data.isUserRequested && write({ type: "call_ended", call: data.toolCallId, outcome });
      }
      case "model.call_failure":
        return this.requestFailed(id, time, data);
      case "assistant.turn_retry":
        return this.retried();
      case "assistant.turn_end":
        return clearTimeout(this.failure?.timer), (this.failure = undefined);
      case "session.compaction_start":
        this.compactions++;
        return data.trigger === "context_limit_retry" && this.retried();
      case "session.error":
        if (!this.turn) return;
        this.outcome = "failed";
        return write({ type: "error", key: id, message: preview(data.message, 1000), http_status: data.statusCode });
      case "abort":
        return (this.outcome = "cancelled");
      case "pending_messages.modified":
        return this.noteSteers();
      case "assistant.idle":
      case "session.idle":
        if (this.turn) write({ type: "turn_ended", turn: this.turn, outcome: this.outcome });
        this.turn = "";
        return this.noteSteers();
    }
  }

  begin(id, write) {
    Object.assign(this, { turn: id, hasBegun: true, isUnused: false, isWoken: false, prompted: false, outcome: "completed" });
    this.lastSigns.clear();
    write({ type: "turn_started", turn: id });
  }

  userMessage(id, { content, delivery, source }, write) {
    const text = preview(content);
    this.messages++;
    if (this.steers.includes(text)) this.steers.splice(this.steers.indexOf(text), 1);
    const isTyped = !source || /^(user|command)/.test(source);
    if (this.turn && this.prompted && delivery !== "queued" && (delivery === "steering" || !isTyped)) {
      return isTyped && write({ type: "steer", text, status: "delivered" });
    }
    if (!this.turn || this.prompted) this.begin(id, write);
    this.prompted = true;
    write({ type: "prompt", text });
  }

  async noteSteers() {
    const messages = this.messages;
    const { steeringMessages, inFlightSteeringCount = 0 } = await this.session.rpc.queue.pendingItems();
    if (messages !== this.messages) return this.noteSteers(); // one may have been delivered since
    const gone = [...this.steers];
    for (const text of steeringMessages.slice(inFlightSteeringCount).map((text) => preview(text))) {
      if (gone.includes(text)) gone.splice(gone.indexOf(text), 1);
      else if (this.steers.push(text)) this.write({ type: "steer", text, status: "queued", turn: this.turn });
    }
    // In a turn, one that has left the queue may be on its way to the model.
    for (const text of this.turn ? [] : gone) {
      this.steers.splice(this.steers.indexOf(text), 1);
      this.write({ type: "steer", text, status: "dropped" });
    }
  }

  signOfLife(call) {
    if (!this.turn || Date.now() - (this.lastSigns.get(call) ?? 0) < SIGN_OF_LIFE_EVERY) return;
    this.lastSigns.set(call, Date.now());
    this.write({ type: "progress", call });
  }

  /** Copilot tells of a retry only after the wait for it. The last failure is followed by the step's end at once. */
  requestFailed(key, time, { source, interactionType, statusCode, errorCode, errorMessage, retryAttempt = 0 }) {
    if (source !== "top_level" || !this.turn || /compaction|background/.test(interactionType)) return;
    this.retried();
    const words = /(?:^|"message":\s*)"((?:[^"\\]|\\.)*)"/.exec(errorMessage)?.[1] ?? errorMessage; // it is JSON
    const message = preview([statusCode, words].filter(Boolean).join(" "), 1000);
    const cause = statusCode >= 400 ? { http_status: statusCode } : { code: "llm.provider" };
    const error = { type: "error", time, key, message, native_code: errorCode, attempt: retryAttempt + 1, extra: true, ...cause };
    this.failure = { error, timer: setTimeout(() => this.retried(), LAST_FAILURE_ENDS_WITHIN).unref() };
  }

  retried() {
    if (!this.failure) return;
    clearTimeout(this.failure.timer);
    this.write(this.failure.error);
    this.failure = undefined;
    this.lastSigns.delete("");
  }

  opened(kind, data) {
    const dialog = DIALOGS[kind]?.(data) ?? { shown: { text: OTHER_DIALOGS[kind], complete: false } };
    this.dialogs.set(data.requestId, { ...dialog, turn: this.turn });
    this.write({ type: "request_opened", request: data.requestId, kind: "question", call: data.toolCallId, ...dialog.shown });
  }

  /** Only the operator's own answer is recorded. What a person typed in the terminal may be a password. */
  closed(data) {
    const ordered = this.dialogs.get(data.requestId)?.ordered;
    const isOurs = ordered && Object.entries(ordered.reply).every(([key, value]) => isDeepStrictEqual(data[key], value));
    this.dialogs.delete(data.requestId);
    this.write({ type: "request_closed", request: data.requestId, answers: isOurs ? ordered.answers.map((texts) => texts.map(mask)) : undefined });
  }

  // Orders

  async carryOut({ action, session, turn, idle, request, text, answers }) {
    const { rpc, sessionId } = this.session;
    ensure(session === sessionId, "that is not this extension's session");
    ensure(this.header.actions.includes(action), `Copilot's extension does not take ${action}`);
    if (action === "approve" || action === "deny") {
      const result = action === "approve" ? { kind: "approve-once" } : { kind: "reject", feedback: text || undefined };
      const { success } = await rpc.permissions.handlePendingPermissionRequest({ requestId: request, result });
      return ensure(success, "that request is no longer waiting");
    }
    if (action === "answer") {
      const dialog = this.dialogs.get(request);
      ensure(dialog, "that request is no longer waiting");
      ensure(dialog.reply, "only Copilot's own terminal can answer this");
      dialog.ordered = { answers, reply: dialog.reply(answers) };
      return ensure((await dialog.send(rpc.ui, dialog.ordered.reply)).success, "that request is no longer waiting");
    }
    // Before this process's first turn, an open one in the report is only what a kill left behind.
    ensure(!turn || !this.hasBegun || turn === this.turn, "that turn is over");
    ensure(!(idle && this.turn), "a turn has started since you looked");
    if (action === "steer") return this.session.send({ prompt: String(text), mode: "immediate" });
    if (action === "compact") {
      ensure(!this.turn, "Copilot compacts on request only when it is idle: wait, or cancel first");
      ensure(fs.existsSync(path.join(this.session.workspacePath, "events.jsonl")), "there is nothing to compact yet");
      return void this.compact();
    }
    return this.cancel();
  }

  /** Not with `abort`, which would also kill the commands that earlier turns left running, such as a server. */
  async cancel() {
    const { rpc } = this.session;
    const turn = this.turn;
    const { tasks } = await rpc.tasks.list();
    ensure(turn === this.turn, "that turn is over");
    // The turn's dialogs would stay on the screen, and once it has ended they take no answer.
    const asked = [...this.dialogs.values()].filter((dialog) => dialog.dismissal && this.turn && dialog.turn === this.turn);
    const dismissals = asked.map(({ dismissal, send }) => send(rpc.ui, dismissal));
    const [{ interrupted }] = await Promise.all([rpc.interruptMainTurn({}), ...dismissals]);
    ensure(interrupted || asked.length || (await rpc.history.abortManualCompaction()).aborted, "no turn is running");
    // The sub-agents that it waited for would work on.
    const awaited = tasks.filter((task) => task.type === "agent" && task.executionMode === "sync" && task.status === "running");
    await Promise.all(turn ? awaited.map(({ id }) => rpc.tasks.cancel({ id })) : []);
  }

  async compact() {
    const before = this.compactions;
    const fault = await this.session.rpc.history.compact({ trigger: "manual" }).then(() => undefined, (error) => error);
    if (this.compactions > before) return; // the session's file tells how it ended
    if (fault) this.write({ type: "notice", text: preview(fault.message) });
    this.write({ type: "compaction_ended", outcome: "skipped", trigger: "manual", extra: true });
  }

  // Approvals. Copilot asks the user before it lets an extension answer them, in a dialog that holds the session up.

  async askForConsent() {
    if (this.asking || this.header.actions.includes("approve")) return;
    this.asking = true;
    try {
      await joinSession({ onPermissionRequest: () => ({ kind: "no-result" }) }); // which leaves each to the user's dialog
      this.header.actions.push("approve", "deny", "deny_message");
      this.write(this.header);
    } catch (error) {
      this.write({ type: "notice", text: preview(`Approvals stay with Copilot's terminal: ${error.message}`) });
    } finally {
      this.asking = false;
    }
  }

  /** Whether the user chose "always allow" for this repository, so that asking opens no dialog. */
  async hasConsent() {
    if (!this.session.capabilities.ui?.elicitation) return false; // with no dialogs, a request would wait for us for ever
    const file = path.join(import.meta.dirname, "../../permissions-config.json");
    if (!fs.existsSync(file)) return false;
    const { locationKey } = await this.session.rpc.permissions.locations.resolve({ workingDirectory: process.cwd() });
    const allowed = JSON.parse(fs.readFileSync(file, "utf8")).locations?.[locationKey]?.tool_approvals ?? [];
    return allowed.some(({ kind, extensionName }) => kind === "extension-permission-access" && extensionName === "user:turnwatch");
  }
}

let report;
const early = [];
const observe = (event) => (report ? report.observe(event).catch((error) => report.warn(error)) : early.push(event));
const command = { name: "turnwatch", description: "Let turnwatch approve and deny requests", handler: () => void report?.askForConsent() };
report = new Report(await joinSession({ commands: [command], onEvent: observe }));
early.splice(0).forEach(observe);
report.hasConsent().then((has) => has && report.askForConsent(), (error) => report.warn(error));
