// The adapter for @earendil-works/pi-ai. Chats and the tool loop are its own agent, pi-agent-core.
// Its Vertex provider takes no token, only credentials that it finds for itself, so that is left out.
import { Agent } from "@earendil-works/pi-agent-core";
import { createModels } from "@earendil-works/pi-ai";
import { googleProvider } from "@earendil-works/pi-ai/providers/google";
import { z } from "zod";
import { converse, serve, toolFor } from "./adapter_loop.mjs";

const FEATURES = `developer generate stream chat history media tool_history system
  max_output_tokens temperature thinking_level thinking_off thinking_budget include_thoughts
  headers functions must_call forbid_calls tool_result tool_media tool_error typed_tool streamed
  keep_going leave_after max_retries twice part_order report.thoughts report.usage
  report.usage.cached report.usage.total report.call_ids report.response_id report.ended_on_call`;
const FINISHES = { stop: "stop", toolUse: "stop", length: "length" };
const models = createModels();
models.setProvider(googleProvider());

// A model that its catalogue lacks is described by hand, as its manual says, here after a near one.
function modelFor(call) {
  const listed = models.getModel("google", call.model) ?? models.getModel("google", "gemini-3-flash-preview");
  return { ...listed, id: call.model, baseUrl: `${call.origin}/v1beta` };
}

// Returns the function that starts a request. Only streamSimple takes a level by name.
function streamFor(call, options) {
  const settings = {
    apiKey: call.credential,
    maxTokens: options.max_output_tokens,
    temperature: options.temperature,
    headers: options.headers,
    maxRetries: options.max_retries,
  };
  if (options.thinking_level) {
    const reasoning = options.thinking_level === "off" ? undefined : options.thinking_level;
    return (model, context, { signal }) => models.streamSimple(model, context, { ...settings, reasoning, signal });
  }
  if (options.must_call) settings.toolChoice = "any";
  if (options.forbid_calls) settings.toolChoice = "none";
  if (options.include_thoughts || "thinking_budget" in options) {
    settings.thinking = { enabled: true, budgetTokens: options.thinking_budget };
  }
  return (model, context, { signal }) => models.stream(model, context, { ...settings, signal });
}

function toMessages({ role, parts }, model) {
  const [content, results] = [[], []];
  for (const { text, inlineData, functionCall: call, functionResponse: result } of parts) {
    if (call) content.push({ type: "toolCall", id: call.id, name: call.name, arguments: call.args });
    else if (inlineData) content.push({ type: "image", ...inlineData });
    else if (!result) content.push({ type: "text", text });
    else {
      const output = [{ type: "text", text: result.response.output }];
      results.push({ role: "toolResult", toolCallId: result.id, toolName: result.name, content: output });
    }
  }
  if (role === "model") {
    return [{ role: "assistant", content, api: model.api, provider: model.provider, model: model.id, stopReason: "stop" }];
  }
  return content.length ? [...results, { role: "user", content }] : results;
}

function toolsFor(options) {
  const offered = toolFor(options, z);
  if (!offered) return options.functions ?? [];
  const { $schema, ...parameters } = z.toJSONSchema(offered.schema, { io: "input" });
  async function execute(id, args) {
    const value = offered.run(args);
    if (options.tool_media) return { content: [{ type: "image", ...value }] };
    // A result is text or images, so any other value is its JSON.
    return { content: [{ type: "text", text: typeof value === "string" ? value : JSON.stringify(value) }] };
  }
  return [{ name: offered.name, description: offered.description, parameters, execute }];
}

// It never throws: a failure is a message whose stopReason is "error". A message has no accessor
// for its text; its users read the blocks.
function read(message, report) {
  const all = (type) => message.content.filter((block) => block.type === type);
  const { input, output, cacheRead, totalTokens } = message.usage;
  report.text = all("text").map(({ text }) => text).join("");
  report.thoughts = all("thinking").map(({ thinking }) => thinking).join("");
  report.calls = all("toolCall").map(({ name, arguments: args }) => ({ name, args }));
  report.call_ids = all("toolCall").map(({ id }) => id);
  report.usage = { input: input + cacheRead, cached: cacheRead, generated: output, total: totalTokens };
  report.response_id = message.responseId;
  report.finish = FINISHES[message.stopReason];
  report.ended_on_call = message.stopReason === "toolUse";
  if (!report.finish) report.error = { message: message.errorMessage };
}

await serve("@earendil-works/pi-ai", FEATURES, async (call, report) => {
  const { op, options } = call;
  if (options.include_thoughts === false) return void (report.unsupported = "it has no way to decline thoughts");
  const model = modelFor(call);
  const streamFn = streamFor(call, options);
  const context = {
    systemPrompt: options.system,
    messages: (call.contents ?? []).flatMap((content) => toMessages(content, model)),
    tools: toolsFor(options),
  };
  if (op === "chat") {
    const agent = new Agent({ initialState: { model, ...context }, streamFn });
    await converse(call, async (text) => {
      await agent.prompt(text);
      if (agent.state.errorMessage) throw new Error(agent.state.errorMessage);
    });
    return read(agent.state.messages.at(-1), report);
  }

  if (options.twice) await streamFn(model, context, {}).result();
  const leaving = new AbortController(); // The way to leave a stream, by its manual.
  const events = streamFn(model, context, { signal: leaving.signal });
  if (op === "generate") return read(await events.result(), report);
  const pieces = [];
  for await (const event of events) {
    if (event.type === "text_delta" && pieces.push(event.delta) === options.leave_after) break;
  }
  if (pieces.length === options.leave_after) leaving.abort();
  else read(await events.result(), report);
  report.text = pieces.join("");
});
