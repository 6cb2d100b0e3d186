// What the JavaScript adapters share: the JSON-lines loop, and the tools and types of README.md.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";

// Some clients look for credentials or files on the network.
const connect = Socket.prototype.connect;
Socket.prototype.connect = function (...args) {
  const [target, second] = args.flat();
  const host = target?.host ?? (typeof second === "string" ? second : "localhost");
  if (!["127.0.0.1", "localhost"].includes(host)) throw new Error(`a client under test may not reach ${host}`);
  return connect.apply(this, args);
};

// Returns the version of a package, or undefined if it is not installed. It looks where Node does:
// at the package that this file is in, and then in each node_modules above it.
export function versionOf(name) {
  const folders = createRequire(import.meta.url).resolve.paths(name);
  const paths = [new URL("package.json", import.meta.url), ...folders.map((folder) => join(folder, name, "package.json"))];
  const manifests = paths.filter((path) => existsSync(path)).map((path) => JSON.parse(readFileSync(path)));
  return manifests.find((manifest) => manifest.name === name)?.version;
}

// Calls handle(call, report) for each call. It fills in the report, and may throw midway.
export async function serve(name, features, handle) {
  console.log = console.info = console.error; // Some clients print.
  process.on("unhandledRejection", console.error);
  for await (const line of createInterface({ input: process.stdin })) {
    const call = JSON.parse(line);
    let report = { id: call.id, text: "", thoughts: "", calls: [] };
    if (call.op === "hello") {
      report = { protocol: 1, name, version: versionOf(name), features: features.trim().split(/\s+/) };
    } else {
      try {
        await handle(call, report);
      } catch (thrown) {
        const error = thrown?.lastError ?? thrown;
        const code = [error?.statusCode, error?.status, error?.code].find(Number.isInteger);
        const details = error?.data?.error?.details ?? error?.errorDetails;
        const message = thrown?.message === undefined ? JSON.stringify(thrown) : `${thrown.name}: ${thrown.message}`;
        report.error = { message, code, details };
      }
    }
    process.stdout.write(JSON.stringify(report) + "\n");
  }
  process.exit(0);
}

// Calls send(message) for each message of a chat. With keep_going, only the last one can fail it.
export async function converse({ messages, options }, send) {
  for (const [index, message] of messages.entries()) {
    try {
      await send(message);
    } catch (error) {
      if (!options.keep_going || index === messages.length - 1) throw error;
    }
  }
}

// Returns the text of each system message.
export const systemMessages = (options) => ("system" in options ? [options.system] : (options.system_messages ?? []));

// Returns a history as it is or, with `reload`, after it has been through JSON.
export const reloaded = (history, options) => (options.reload ? JSON.parse(JSON.stringify(history)) : history);

export const WEATHER = {
  name: "get_weather",
  description: "Return the weather in a city.",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

// In the functions below, `z` is zod.
const stopType = (z) => z.object({ city: z.string(), nights: z.number().int() });

export const tripType = (z) => z.object({ title: z.string(), stops: z.array(stopType(z)), note: z.string().nullable() });

// Returns the tool that a chat's options offer, as { name, description, schema, run }, or undefined.
// For tool_media, run returns the option's value, for the adapter to wrap in its client's way.
export function toolFor(options, z) {
  const make = (name, description, fields, run) => ({ name, description, schema: z.object(fields), run });
  const weather = (run) => make(WEATHER.name, WEATHER.description, { city: z.string() }, run);
  if ("tool_result" in options) return weather(() => options.tool_result);
  if ("tool_media" in options) return weather(() => options.tool_media);
  if ("tool_error" in options) {
    return weather(() => {
      throw new Error(options.tool_error);
    });
  }
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  return [
    make("now", "Return the time.", {}, () => "noon"),
    make("paint", "Paint the door.", { color: z.enum(["red", "green"]) }, ({ color }) => `painted ${color}`),
    make("total", "Add up numbers.", { numbers: z.array(z.number().int()) }, ({ numbers }) => `total ${sum(numbers)}`),
    make("scale", "Scale the drawing.", { factor: z.number() }, () => "scaled"),
    make("find", "Find a record by its number or name.", { key: z.union([z.number().int(), z.string()]) }, ({ key }) => `found ${key}`),
    make("greet", "Greet someone.", { name: z.string().nullish() }, ({ name }) => `hello ${name ?? "you"}`),
    make("ship", "Ship a parcel along a route.", { stops: z.array(stopType(z)) }, ({ stops }) => `shipped to ${stops[0].city}`),
    make("remind", "Set a reminder.", { day: z.string().date() }, ({ day }) => `reminder in ${day.slice(0, 4)}`),
    make("double", "Double a number.", { number: z.number().int() }, ({ number }) => `doubled ${number * 2}`),
  ].find(({ name }) => name === options.typed_tool);
}
