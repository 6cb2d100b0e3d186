// The adapter for @ai-sdk/google 2 to 4, through the `ai` package (5 to 7). Vertex is graded only
// if @ai-sdk/google-vertex is installed, which wraps the same code.
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import * as ai from "ai";
import { z } from "zod";
import { converse, reloaded, serve, toolFor, tripType, versionOf } from "./adapter_loop.mjs";

const AI = parseInt(versionOf("ai"));
const VERTEX = versionOf("@ai-sdk/google-vertex");
const FEATURES = `developer generate stream chat history media file_uri tool_history
  foreign_history url_context file_search maps system max_output_tokens stop_sequences
  temperature top_p top_k seed thinking_level thinking_budget include_thoughts safety_settings
  cached_content labels service_tier response_modalities headers response_schema typed_answer
  functions must_call call_only forbid_calls strict_functions hosted_tools tool_result tool_media
  tool_error typed_tool streamed unary timeout max_retries leave_after media_resolution
  presence_penalty frequency_penalty aspect_ratio twice reload part_order speech report.thoughts
  report.usage report.usage.cached report.usage.reasoning report.usage.total report.raw_finish
  report.explanation report.error.code report.error.details report.call_ids report.parsed
  report.sources report.queries report.urls report.code report.code_output report.media
  report.response_id report.served_tier report.ended_on_call
  ${AI >= 7 ? "thinking_off json_output system_messages" : ""}
  ${VERTEX ? "vertex stream_arguments" : ""}`;
const FINISHES = { stop: "stop", "tool-calls": "stop", length: "length", "content-filter": "refusal" };
const HOSTED = {
  googleSearch: "google_search",
  codeExecution: "code_execution",
  urlContext: "url_context",
  fileSearch: "file_search",
  googleMaps: "google_maps",
};
const HOSTED_SETTINGS = { fileSearch: { fileSearchStoreNames: ["fileSearchStores/test"] } };

async function connect({ backend, origin, credential, project, location }) {
  if (backend === "developer") return createGoogleGenerativeAI({ apiKey: credential, baseURL: `${origin}/v1beta` });
  const { createVertex } = await import("@ai-sdk/google-vertex");
  const { OAuth2Client } = await import("google-auth-library");
  const authClient = new OAuth2Client();
  authClient.setCredentials({ access_token: credential });
  const baseURL = `${origin}/v1beta1/projects/${project}/locations/${location}/publishers/google`;
  return createVertex({ project, location, baseURL, googleAuthOptions: { authClient } });
}

// Each major release has its own way for a tool to return a file.
function fileOutput({ mimeType: mediaType, data }) {
  let part = { type: "file", mediaType, data: { type: "data", data } };
  if (AI === 6) part = { type: mediaType.startsWith("image/") ? "image-data" : "file-data", mediaType, data };
  if (AI === 5) part = { type: "media", mediaType, data };
  return { type: "content", value: [part] };
}

function toolsFor(provider, options) {
  const tools = {};
  for (const { name, description, parameters } of options.functions ?? []) {
    tools[name] = ai.tool({ description, inputSchema: ai.jsonSchema(parameters), strict: options.strict_functions });
  }
  const offered = toolFor(options, z);
  if (offered) {
    const toModelOutput = options.tool_media && (() => fileOutput(options.tool_media));
    const { name, description, schema, run } = offered;
    tools[name] = ai.tool({ description, inputSchema: schema, execute: async (input) => run(input), toModelOutput });
  }
  for (const name of options.hosted_tools ?? []) tools[HOSTED[name]] = provider.tools[name](HOSTED_SETTINGS[name] ?? {});
  return Object.keys(tools).length ? tools : undefined;
}

function toolChoice(options) {
  if (options.call_only) return { type: "tool", toolName: options.call_only };
  if (options.must_call) return "required";
  if (options.forbid_calls) return "none";
}

// The client downloads a file whose address it thinks Google cannot read. No case wants that.
async function neverDownload(files) {
  const wanted = files.find((file) => !file.isUrlSupportedByModel);
  if (wanted) throw new Error(`the client wants to download ${wanted.url}`);
  return files.map(() => null);
}

async function configure(call, options) {
  const provider = await connect(call);
  const thinking = {};
  if (AI < 7 && options.thinking_level) thinking.thinkingLevel = options.thinking_level;
  if ("thinking_budget" in options) thinking.thinkingBudget = options.thinking_budget;
  if ("include_thoughts" in options) thinking.includeThoughts = options.include_thoughts;
  const schema = options.typed_answer ? tripType(z) : options.response_schema && ai.jsonSchema(options.response_schema);
  return {
    model: provider(call.model),
    [AI < 7 ? "system" : "instructions"]: options.system ?? options.system_messages?.map((content) => ({ role: "system", content })),
    maxOutputTokens: options.max_output_tokens,
    stopSequences: options.stop_sequences,
    temperature: options.temperature,
    topP: options.top_p,
    topK: options.top_k,
    seed: options.seed,
    presencePenalty: options.presence_penalty,
    frequencyPenalty: options.frequency_penalty,
    headers: options.headers,
    reasoning: options.thinking_level === "off" ? "none" : options.thinking_level,
    maxRetries: options.max_retries,
    timeout: options.timeout && options.timeout * 1000,
    abortSignal: AI < 6 && options.timeout ? AbortSignal.timeout(options.timeout * 1000) : undefined,
    [AI < 6 ? "experimental_output" : "output"]: options.json_output ? ai.Output.json() : schema && ai.Output.object({ schema }),
    toolChoice: toolChoice(options),
    tools: toolsFor(provider, options),
    stopWhen: call.op === "chat" ? (ai.isStepCount ?? ai.stepCountIs)(10) : undefined,
    experimental_download: neverDownload,
    providerOptions: {
      [call.backend === "vertex" ? "vertex" : "google"]: {
        safetySettings: options.safety_settings,
        cachedContent: options.cached_content,
        labels: options.labels,
        [call.backend === "vertex" ? "sharedRequestType" : "serviceTier"]: options.service_tier,
        responseModalities: options.response_modalities,
        mediaResolution: options.media_resolution && `MEDIA_RESOLUTION_${options.media_resolution}`,
        imageConfig: options.aspect_ratio && { aspectRatio: options.aspect_ratio },
        streamFunctionCallArguments: options.stream_arguments,
        thinkingConfig: Object.keys(thinking).length ? thinking : undefined,
      },
    },
  };
}

function toPart({ text, inlineData, fileData, functionCall, functionResponse }) {
  if (inlineData) return { type: "file", mediaType: inlineData.mimeType, data: inlineData.data };
  if (fileData) return { type: "file", mediaType: fileData.mimeType, data: fileData.fileUri };
  if (functionCall) return { type: "tool-call", toolCallId: functionCall.id, toolName: functionCall.name, input: functionCall.args };
  if (!functionResponse) return { type: "text", text };
  const { id, name, response } = functionResponse;
  return { type: "tool-result", toolCallId: id, toolName: name, output: { type: "text", value: response.output } };
}

function toMessage({ role, parts }) {
  if (parts[0]?.functionResponse) return { role: "tool", content: parts.map(toPart) };
  return { role: role === "model" ? "assistant" : "user", content: parts.map(toPart) };
}

// Reads a finished result. Its fields are values after generateText, and promises after streamText.
async function read(result, report) {
  const usage = await result.usage;
  const calls = await result.toolCalls;
  const own = calls.filter((each) => !each.providerExecuted);
  const isCode = (each) => each.toolName === HOSTED.codeExecution;
  const metadata = Object.values((await result.providerMetadata) ?? {})[0] ?? {};
  Object.assign(report, {
    thoughts: (await result.reasoningText) ?? "",
    finish: FINISHES[await result.finishReason] ?? "other",
    ended_on_call: (await result.finishReason) === "tool-calls",
    raw_finish: await result.rawFinishReason,
    explanation: metadata.finishMessage ?? metadata.promptFeedback?.blockReasonMessage,
    calls: own.map(({ toolName, input }) => ({ name: toolName, args: input })),
    call_ids: own.map((each) => each.toolCallId),
    code: calls.filter(isCode).map((each) => each.input.code),
    code_output: (await result.toolResults).filter(isCode).map((each) => each.output.output ?? ""),
    sources: (await result.sources).map((source) => source.url ?? source.title),
    queries: (metadata.groundingMetadataPerRequest ?? [metadata.groundingMetadata]).flatMap((each) => each?.webSearchQueries ?? []),
    urls: metadata.urlContextMetadata?.urlMetadata?.map((each) => each.retrievedUrl),
    media: (await result.files).map((file) => ({ mimeType: file.mediaType, data: file.base64 })),
    response_id: (await result.response).id,
    served_tier: metadata.serviceTier,
    usage: {
      input: usage.inputTokens,
      cached: usage.inputTokenDetails?.cacheReadTokens ?? usage.cachedInputTokens,
      generated: AI < 6 ? (usage.outputTokens ?? 0) + (usage.reasoningTokens ?? 0) : usage.outputTokens,
      reasoning: usage.outputTokenDetails?.reasoningTokens ?? usage.reasoningTokens,
      total: usage.totalTokens,
    },
  });
}

// Returns the messages that the turn added, or none if the caller left.
async function turn(request, streamed, leaveAfter, report) {
  let result;
  report.text = "";
  if (streamed) {
    let pieces = 0;
    const leaving = new AbortController(); // The way to leave a stream, by its manual.
    result = ai.streamText({ ...request, ...(leaveAfter && { abortSignal: leaving.signal }), onError() {} });
    for await (const part of result.stream ?? result.fullStream) {
      if (part.type === "error") throw part.error;
      if (part.type === "abort") throw new Error(`aborted: ${part.reason}`);
      if (part.type === "text-delta") {
        report.text += part.text;
        if (++pieces === leaveAfter) {
          leaving.abort();
          return [];
        }
      }
    }
  } else {
    result = await ai.generateText(request);
    report.text = result.text;
  }
  await read(result, report);
  if (request.output || request.experimental_output) report.parsed = await result[AI < 6 ? "experimental_output" : "output"];
  return (await result.responseMessages) ?? (await result.response).messages;
}

await serve("@ai-sdk/google", FEATURES, async (call, report) => {
  const { op, options } = call;
  const request = await configure(call, options);
  let messages = (call.contents ?? []).map(toMessage);
  if (options.twice) await ai.generateText({ ...request, messages });
  if (op !== "chat") return void (await turn({ ...request, messages }, op === "stream", options.leave_after, report));
  await converse(call, async (text) => {
    if (text !== null) messages.push({ role: "user", content: text });
    messages.push(...(await turn({ ...request, messages }, options.streamed, undefined, report)));
    messages = reloaded(messages, options);
  });
});
