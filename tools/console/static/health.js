// What can be said of a camera from its last heartbeat. Nothing is called healthy without a fresh one.

import { duration, words } from "./format.js";

const SILENT_S = 3;

/** `tone` is healthy, fault, idle or lost. `coil` is the camera's latest, if known. */
export function healthOf(pulse, coil) {
  const { beat, age_s: age, problem } = pulse ?? {};
  const inspecting = coil && !coil.ended;
  if (beat?.faults.includes("stopped") && !inspecting) {
    return { tone: "idle", word: "Stopped", banner: `Not inspecting. The run ended ${duration(age)} ago.` };
  }
  if (!beat && !inspecting) return { tone: "idle", word: "Not running", banner: "Not inspecting. No run is heard from." };
  if (!beat || age > SILENT_S) {
    const why = beat ? `No heartbeat for ${duration(age)}` : `No heartbeat${problem ? ` (${problem})` : ""}`;
    return { tone: "lost", word: "No signal", banner: `${why}. Steel may be passing uninspected.` };
  }
  if (beat.faults.includes("starting")) return { tone: "idle", word: "Starting", banner: "Starting. Not inspecting yet." };
  if (!beat.healthy) return { tone: "fault", word: "Fault", banner: `Fault: ${beat.faults.map(words).join(", ")}` };
  return { tone: "healthy", word: "Inspecting" };
}

export const disconnected = (seconds, why) => ({
  tone: "lost",
  word: "No connection",
  banner: `${why} What is shown is ${duration(seconds)} old. Reconnecting…`,
});
