// What the extensions of pi and Copilot share. `turnwatch install` puts it in place of their import of it, without
// its own imports, so each of them has these too.

import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";

export const LINUX = process.platform === "linux" && process.env.TURNWATCH_PORTABLE !== "1";
const LONGEST_ORDER = 1 << 20;
// A few of the shapes that turnwatch masks, and none wider: a mask must not hide a file's name from an approval.
const KEYS = [
  /(?:sk-|gh[posur]_|github_pat_|glpat-)[\w-]{16,}/,
  /xox[a-eoprs]-[\w-]{11,}/,
  /(?:hf|npm)_[A-Za-z0-9]{30,}/,
  /AIza[\w-]{30,}/,
  /AKIA[A-Z0-9]{16,}/,
  /eyJ[\w-]{13,}\.(?:[\w-]{8,}\.[\w-]*|eyJ[\w-]*)/,
].map(({ source }) => source);
const SECRET = new RegExp(String.raw`(?<=(?:^|[^\w-])-?)(?:${KEYS.join("|")})|(?<=[Bb]earer )[\w+/=.~-]{16,}`, "g");

export function mask(text) {
  return String(text ?? "").replace(SECRET, "[masked]").toWellFormed();
}

export function pidNamespace() {
  try {
    return LINUX ? fs.readlinkSync("/proc/self/ns/pid") : undefined;
  } catch {
    return undefined; // there is no /proc
  }
}

export function spoolFolder() {
  const { TURNWATCH_STATE_DIR: chosen, XDG_STATE_HOME: state = "" } = process.env;
  const base = path.isAbsolute(state) ? state : path.join(os.homedir(), ".local", "state");
  return path.resolve(chosen || path.join(base, "turnwatch"), "spool");
}

export function spoolFile(runtime, session) {
  fs.mkdirSync(spoolFolder(), { recursive: true, mode: 0o700 });
  return path.join(spoolFolder(), `${runtime}-${encodeURIComponent(session)}.jsonl`);
}

export function append(file, ...events) {
  const lines = events.map((event) => `${JSON.stringify({ time: Date.now() / 1000, ...event })}\n`);
  fs.appendFileSync(file, lines.join(""), { mode: 0o600 });
}

/** A new private folder. A socket's path must be short. */
export function socketFolder(prefix) {
  return fs.mkdtempSync(path.join(os.tmpdir().length < 60 ? os.tmpdir() : "/tmp", prefix));
}

/** Takes one order from each link. What `carryOut` throws is the reason to refuse it. */
export function orderServer(carryOut) {
  return net.createServer((link) => {
    let received = "";
    link.unref().setEncoding("utf8").setTimeout(30_000, () => link.destroy());
    link.on("error", () => link.destroy());
    link.on("data", async (piece) => {
      const wasWhole = received.includes("\n");
      received += piece;
      if (received.length > LONGEST_ORDER) return link.destroy();
      if (wasWhole || !received.includes("\n")) return;
      try {
        await carryOut(JSON.parse(received.split("\n")[0]));
        link.end('{"ok":true}\n');
      } catch (error) {
        link.end(`${JSON.stringify({ ok: false, reason: error.message })}\n`);
      }
    });
  });
}
