// The adapter for @langchain/google or, where that is not installed, for @langchain/google-genai,
// which it replaces. The tool loop is LangChain's own agent.
import { AIMessage, HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { createAgent } from "langchain";
import { z } from "zod";
import { converse, serve, systemMessages, toolFor, tripType, versionOf } from "./adapter_loop.mjs";

const CURRENT = versionOf("@langchain/google");
const PACKAGE = CURRENT ? "@langchain/google" : "@langchain/google-genai";
const { ChatGoogle, ChatGoogleGenerativeAI } = await import(PACKAGE);
const FEATURES = `developer generate stream chat history media file_uri tool_history url_context
  system max_output_tokens stop_sequences temperature top_p top_k thinking_level thinking_budget
  safety_settings headers response_schema typed_answer functions must_call call_only forbid_calls
  hosted_tools tool_result tool_media tool_error typed_tool streamed unary timeout max_retries
  leave_after system_messages part_order report.thoughts report.usage report.usage.cached
  report.usage.total report.raw_finish report.error.code report.call_ids report.sources
  report.code report.code_output report.media
  ${CURRENT ? "seed service_tier response_modalities report.usage.reasoning" : "include_thoughts"}`;
const FINISHES = { STOP: "stop", MAX_TOKENS: "length", SAFETY: "refusal", CONTINUATION: "pause" };

function connect(call, options) {
  const settings = {
    model: call.model,
    apiKey: call.credential,
    maxOutputTokens: options.max_output_tokens,
    stopSequences: options.stop_sequences,
    temperature: options.temperature,
    topP: options.top_p,
    topK: options.top_k,
    safetySettings: options.safety_settings,
    customHeaders: options.headers,
    maxRetries: options.max_retries,
  };
  const thinking = {
    thinkingLevel: options.thinking_level?.toUpperCase(),
    thinkingBudget: options.thinking_budget,
    includeThoughts: options.include_thoughts,
  };
  if (CURRENT) {
    const { seed, service_tier: serviceTier, response_modalities: responseModalities } = options;
    return new ChatGoogle({ ...settings, ...thinking, endpoint: call.origin, seed, serviceTier, responseModalities });
  }
  const thinkingConfig = Object.values(thinking).some((value) => value !== undefined) ? thinking : undefined;
  return new ChatGoogleGenerativeAI({ ...settings, thinkingConfig, baseUrl: call.origin });
}

function declarations(options) {
  const hosted = (options.hosted_tools ?? []).map((name) => ({ [name]: {} }));
  return [...hosted, ...(options.functions ?? []).map((each) => ({ type: "function", function: each }))];
}

function withTools(model, options) {
  let choice = options.call_only;
  if (options.must_call) choice = "any";
  if (options.forbid_calls) choice = "none";
  const tools = declarations(options);
  return tools.length ? model.bindTools(tools, { tool_choice: choice }) : model;
}

function toMessages({ role, parts }) {
  const [content, calls, results] = [[], [], []];
  for (const { text, inlineData, fileData, functionCall, functionResponse: result } of parts) {
    if (functionCall) calls.push(functionCall);
    else if (result) results.push(new ToolMessage({ content: result.response.output, tool_call_id: result.id }));
    else if (text !== undefined) content.push({ type: "text", text });
    else content.push({ type: "media", ...inlineData, ...fileData });
  }
  if (role === "model") return [new AIMessage({ content: content.length ? content : "", tool_calls: calls })];
  return content.length ? [...results, new HumanMessage({ content })] : results;
}

// Reports all but the text of a whole message, or of the sum of a stream's chunks.
function read(message, report) {
  const { response_metadata: metadata, usage_metadata: usage } = message;
  report.raw_finish = metadata.finish_reason ?? metadata.finishReason;
  if (report.raw_finish) report.finish = FINISHES[report.raw_finish] ?? "other";
  report.calls = (message.tool_calls ?? []).map(({ name, args }) => ({ name, args }));
  report.call_ids = (message.tool_calls ?? []).map(({ id }) => id);
  const sources = ((metadata.groundingMetadata ?? metadata.grounding_metadata)?.groundingChunks ?? []).flatMap(Object.values);
  report.sources = sources.map(({ uri, title }) => uri ?? title);
  report.usage = usage && {
    input: usage.input_tokens,
    generated: usage.output_tokens,
    total: usage.total_tokens,
    cached: usage.input_token_details?.cache_read,
    reasoning: usage.output_token_details?.reasoning,
  };
  const blocks = Array.isArray(message.content) ? message.content : [];
  const all = (type) => blocks.filter((block) => block.type === type).map((block) => block[type]);
  const thoughts = message.contentBlocks.filter(({ type }) => type === "reasoning").map(({ reasoning }) => reasoning);
  report.thoughts = (CURRENT ? thoughts : all("thinking")).join("");
  report.code = all("executableCode").map(({ code }) => code);
  report.code_output = all("codeExecutionResult").map(({ output }) => output ?? "");
  report.media = all("inlineData");
}

// Returns the model's message, or nothing if the caller left or there was no chunk.
async function answer(model, messages, streamed, options, report) {
  const config = options.timeout ? { timeout: options.timeout * 1000 } : {};
  if (options.response_schema) config.responseSchema = options.response_schema;
  if (!streamed) {
    const message = await model.invoke(messages, config);
    report.text = message.text;
    return message;
  }
  report.text = "";
  let message;
  let pieces = 0;
  const leaving = new AbortController(); // The way to leave a stream, by its manual.
  if (options.leave_after) config.signal = leaving.signal;
  for await (const chunk of await model.stream(messages, config)) {
    report.text += chunk.text;
    message = message ? message.concat(chunk) : chunk;
    if (chunk.text && ++pieces === options.leave_after) return void leaving.abort();
  }
  return message;
}

function agentFor(model, options) {
  const offered = toolFor(options, z);
  if (!offered) return undefined;
  const { run, ...declaration } = offered;
  const asBlocks = (file) => [{ type: file.mimeType.startsWith("image/") ? "image" : "file", ...file }];
  const runnable = tool((args) => (options.tool_media ? asBlocks(run(args)) : run(args)), declaration);
  return createAgent({ model, tools: [runnable, ...declarations(options)] });
}

// Returns all the messages, once the agent has finished.
async function runAgent(agent, messages, streamed) {
  const streamMode = streamed ? ["values", "messages"] : ["values"];
  for await (const [mode, state] of await agent.stream({ messages }, { streamMode })) {
    if (mode === "values") messages = state.messages;
  }
  return messages;
}

await serve(PACKAGE, FEATURES, async (call, report) => {
  const { op, options } = call;
  const model = connect(call, options);
  let messages = (call.contents ?? []).flatMap(toMessages);
  messages.unshift(...systemMessages(options).map((text) => new SystemMessage(text)));
  const schema = options.typed_answer ? tripType(z) : options.response_schema;
  let message;
  if (op === "chat") {
    const agent = agentFor(model, options);
    await converse(call, async (text) => {
      messages.push(new HumanMessage(text));
      if (agent) {
        messages = await runAgent(agent, messages, options.streamed);
        report.text = messages.at(-1).text;
      } else {
        messages.push(await answer(withTools(model, options), messages, options.streamed, options, report));
      }
    });
    message = messages.at(-1);
  } else if (schema && op === "generate" && !declarations(options).length) {
    const method = CURRENT && "jsonSchema"; // Its default is to have the model call a function.
    const { raw, parsed } = await model.withStructuredOutput(schema, { includeRaw: true, method }).invoke(messages);
    Object.assign(report, { text: raw.text, parsed });
    message = raw;
  } else {
    message = await answer(withTools(model, options), messages, op === "stream", options, report);
  }
  if (message) read(message, report);
});
