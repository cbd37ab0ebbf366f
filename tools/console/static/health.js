// What can be said of a camera from its last heartbeat. Nothing is called healthy without a fresh one.

import { duration, words } from "./format.js";

const SILENT_S = 3;
const STANDING_S = 10;

/** `tone` is healthy, warn, fault, idle or lost. */
export function healthOf(pulse) {
  const { beat, age_s: age, progress_age_s: progressAge, problem, inspecting } = pulse ?? {};
  if (beat?.faults.includes("stopped") && !inspecting) {
    return { tone: "idle", word: "Stopped", banner: `Not inspecting. The run ended ${duration(age)} ago.` };
  }
  if (!beat && !inspecting) return { tone: "idle", word: "Not running", banner: "Not inspecting. No run is heard from." };
  if (!beat || age > SILENT_S) {
    if (inspecting && (progressAge ?? Infinity) < STANDING_S) {
      const banner = `Results are arriving, but no heartbeat, so the camera's health is not known here${problem ? `: ${problem}` : "."}`;
      return { tone: "warn", word: "Receiving", banner };
    }
    const why = beat ? `No heartbeat for ${duration(age)}` : `No heartbeat${problem ? ` (${problem})` : ""}`;
    return { tone: "lost", word: "No signal", banner: `${why}. Steel may be passing uninspected.` };
  }
  if (beat.faults.length && beat.faults.every((fault) => fault.startsWith("starting"))) return { tone: "idle", word: "Starting", banner: "Starting. Not inspecting yet." };
  if (!beat.healthy) return { tone: "fault", word: "Fault", banner: `Fault: ${beat.faults.map(words).join(", ")}` };
  return { tone: "healthy", word: "Inspecting" };
}

export const disconnected = (seconds, why) => ({
  tone: "lost",
  word: "No connection",
  banner: `${why} What is shown is ${duration(seconds)} old. Reconnecting…`,
});
