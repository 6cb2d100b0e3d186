// The adapter for @google/genai, from release 0.8 on.
import * as genai from "@google/genai";
import { OAuth2Client } from "google-auth-library";
import { converse, reloaded, serve, versionOf, WEATHER } from "./adapter_loop.mjs";

const NAME = "@google/genai";
const since = (release) => versionOf(NAME).localeCompare(release, "en", { numeric: true }) >= 0;
const FEATURES = `developer vertex generate stream count chat history media file_uri wire_parts
  tool_history system max_output_tokens stop_sequences temperature top_p top_k seed
  thinking_budget include_thoughts safety_settings cached_content labels response_modalities
  headers response_schema functions must_call call_only forbid_calls hosted_tools streamed
  keep_going unary timeout leave_after json_output media_resolution presence_penalty
  frequency_penalty aspect_ratio system_messages twice reload bare_functions part_order speech
  report.thoughts report.usage report.usage.cached report.usage.reasoning report.usage.tool_use
  report.usage.total report.raw_finish report.explanation report.error.code report.call_ids
  report.sources report.citations report.code report.code_output report.media report.response_id
  report.queries report.model_version
  ${since("0.15") ? "tool_result tool_error url_context report.urls" : ""}
  ${since("1.30") ? "thinking_level file_search maps max_retries" : ""}
  ${genai.ServiceTier ? "service_tier" : ""}
  ${genai.FinishReason.CONTINUATION ? "automatic_continuation" : ""}`;
const FINISHES = { STOP: "stop", MAX_TOKENS: "length", SAFETY: "refusal", CONTINUATION: "pause" };
const HOSTED_SETTINGS = { fileSearch: { fileSearchStoreNames: ["fileSearchStores/test"] } };
// Old releases have only the fields for an OpenAPI schema.
const [PARAMETERS, RESPONSE_SCHEMA] = since("1.7") ? ["parametersJsonSchema", "responseJsonSchema"] : ["parameters", "responseSchema"];

function connect(call, options) {
  const httpOptions = { baseUrl: call.origin };
  if (options.headers) httpOptions.headers = options.headers;
  if (options.timeout) httpOptions.timeout = options.timeout * 1000;
  if (options.max_retries) httpOptions.retryOptions = { attempts: options.max_retries + 1 };
  if (call.backend === "developer") return new genai.GoogleGenAI({ apiKey: call.credential, httpOptions });
  const authClient = new OAuth2Client();
  authClient.setCredentials({ access_token: call.credential });
  const { project, location } = call;
  return new genai.GoogleGenAI({ vertexai: true, project, location, httpOptions, googleAuthOptions: { authClient } });
}

// The client builds the parts of a result itself only for an MCP tool, so get_weather is one.
function weatherTool(options) {
  const text = (value) => [{ type: "text", text: typeof value === "string" ? value : JSON.stringify(value) }];
  let result;
  if ("tool_result" in options) result = { content: text(options.tool_result) };
  if (options.tool_result?.constructor === Object) result.structuredContent = options.tool_result;
  if ("tool_error" in options) result = { content: text(options.tool_error), isError: true };
  const tools = [{ name: WEATHER.name, description: WEATHER.description, inputSchema: WEATHER.parameters }];
  return result && genai.mcpToTool({ listTools: async () => ({ tools }), callTool: async () => result }, {});
}

function callingConfig(options) {
  if (options.call_only) return { mode: "ANY", allowedFunctionNames: [options.call_only] };
  if (options.must_call) return { mode: "ANY" };
  if (options.forbid_calls) return { mode: "NONE" };
}

function configure(options, backend) {
  const tools = (options.hosted_tools ?? []).map((name) => ({ [name]: HOSTED_SETTINGS[name] ?? {} }));
  const declare = ({ name, description, parameters }) => ({ name, description, [PARAMETERS]: parameters });
  if (options.functions?.length) tools.push({ functionDeclarations: options.functions.map(declare) });
  const weather = weatherTool(options);
  if (weather) tools.push(weather);
  const thinking = {
    thinkingLevel: options.thinking_level?.toUpperCase(),
    thinkingBudget: options.thinking_budget,
    includeThoughts: options.include_thoughts,
  };
  const functionCallingConfig = callingConfig(options);
  // Its manual leaves this switch to the caller.
  const hasBoth = backend === "developer" && options.hosted_tools && tools.length > options.hosted_tools.length;
  const includeServerSideToolInvocations = hasBoth || undefined;
  return {
    systemInstruction: options.system ?? options.system_messages,
    maxOutputTokens: options.max_output_tokens,
    stopSequences: options.stop_sequences,
    temperature: options.temperature,
    topP: options.top_p,
    topK: options.top_k,
    seed: options.seed,
    safetySettings: options.safety_settings,
    cachedContent: options.cached_content,
    labels: options.labels,
    serviceTier: options.service_tier,
    responseModalities: options.response_modalities,
    automaticContinuation: options.automatic_continuation,
    [RESPONSE_SCHEMA]: options.response_schema,
    responseMimeType: (options.response_schema ?? options.json_output) && "application/json",
    presencePenalty: options.presence_penalty,
    frequencyPenalty: options.frequency_penalty,
    mediaResolution: options.media_resolution && `MEDIA_RESOLUTION_${options.media_resolution}`,
    imageConfig: options.aspect_ratio && { aspectRatio: options.aspect_ratio },
    toolConfig: (functionCallingConfig ?? includeServerSideToolInvocations) && { functionCallingConfig, includeServerSideToolInvocations },
    thinkingConfig: Object.values(thinking).some((value) => value !== undefined) ? thinking : undefined,
    tools: tools.length ? tools : undefined,
  };
}

// Adds a response, or one chunk of a stream, to the report.
function read(response, report) {
  const add = (name, value) => (report[name] ??= []).push(value);
  report.text += response.text ?? "";
  for (const { name, args, id } of response.functionCalls ?? []) {
    add("calls", { name, args: args ?? {} });
    add("call_ids", id ?? null);
  }
  report.response_id = response.responseId;
  report.model_version = response.modelVersion;

  // The rest has no accessor: the manual reads it from the response's fields.
  const candidate = response.candidates?.[0] ?? {};
  for (const part of candidate.content?.parts ?? []) {
    if (part.thought) report.thoughts += part.text ?? "";
    else if (part.inlineData) add("media", { mimeType: part.inlineData.mimeType, data: part.inlineData.data });
    else if (part.executableCode) add("code", part.executableCode.code);
    else if (part.codeExecutionResult) add("code_output", part.codeExecutionResult.output ?? "");
  }
  for (const chunk of candidate.groundingMetadata?.groundingChunks ?? []) {
    for (const { uri, title } of Object.values(chunk)) add("sources", uri ?? title);
  }
  for (const query of candidate.groundingMetadata?.webSearchQueries ?? []) add("queries", query);
  for (const { uri } of candidate.citationMetadata?.citations ?? []) if (uri) add("citations", uri);
  for (const { retrievedUrl } of candidate.urlContextMetadata?.urlMetadata ?? []) add("urls", retrievedUrl);
  if (candidate.finishReason) {
    report.finish = FINISHES[candidate.finishReason] ?? "other";
    report.raw_finish = candidate.finishReason;
    report.explanation = candidate.finishMessage;
  }
  const { blockReason, blockReasonMessage } = response.promptFeedback ?? {};
  if (blockReason && !blockReason.endsWith("UNSPECIFIED")) Object.assign(report, { finish: "refusal", explanation: blockReasonMessage });
  const usage = response.usageMetadata;
  if (usage) {
    report.usage = {
      input: usage.promptTokenCount,
      cached: usage.cachedContentTokenCount,
      generated: (usage.candidatesTokenCount ?? 0) + (usage.thoughtsTokenCount ?? 0),
      reasoning: usage.thoughtsTokenCount,
      tool_use: usage.toolUsePromptTokenCount,
      total: usage.totalTokenCount,
    };
  }
}

await serve(NAME, FEATURES, async (call, report) => {
  const { op, model, contents, options } = call;
  const ai = connect(call, options);
  const config = configure(options, call.backend);
  if (op === "count") {
    report.total_tokens = (await ai.models.countTokens({ model, contents, config })).totalTokens;
  } else if (op === "generate") {
    if (options.twice) await ai.models.generateContent({ model, contents, config });
    read(await ai.models.generateContent({ model, contents, config }), report);
  } else if (op === "stream") {
    let pieces = 0;
    const leaving = new AbortController(); // The way to leave a stream, by its manual.
    if (options.leave_after) config.abortSignal = leaving.signal;
    for await (const chunk of await ai.models.generateContentStream({ model, contents, config })) {
      read(chunk, report);
      if (++pieces === options.leave_after) break;
    }
    leaving.abort();
  } else {
    let chat = ai.chats.create({ model, config });
    await converse(call, async (message) => {
      for (const field of Object.keys(report)) delete report[field];
      Object.assign(report, { id: call.id, text: "", thoughts: "" });
      const chunks = options.streamed ? await chat.sendMessageStream({ message }) : [await chat.sendMessage({ message })];
      for await (const chunk of chunks) read(chunk, report);
      if (options.reload) chat = ai.chats.create({ model, config, history: reloaded(chat.getHistory(), options) });
    });
  }
});
