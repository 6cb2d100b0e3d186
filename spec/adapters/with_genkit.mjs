// The adapter for Genkit's plugin @genkit-ai/google-genai. Its Vertex side has no base URL setting.
// It downloads a file's address itself, so `file_uri` is left out.
import { googleAI } from "@genkit-ai/google-genai";
import { genkit, z } from "genkit";
import { converse, reloaded, serve, systemMessages, toolFor, tripType } from "./adapter_loop.mjs";

const FEATURES = `developer generate stream chat history media tool_history foreign_history
  url_context file_search system system_messages max_output_tokens stop_sequences temperature
  top_p top_k thinking_level thinking_budget include_thoughts safety_settings response_modalities
  aspect_ratio json_output response_schema typed_answer functions must_call call_only
  forbid_calls hosted_tools tool_result tool_error typed_tool streamed keep_going reload twice
  unary timeout leave_after part_order speech report.thoughts report.usage report.usage.cached
  report.usage.reasoning report.usage.total report.explanation report.call_ids report.parsed
  report.media`;
const FINISHES = { stop: "stop", length: "length", blocked: "refusal" };
const HOSTED = {
  googleSearch: { googleSearchRetrieval: true },
  codeExecution: { codeExecution: true },
  urlContext: { urlContext: true },
  fileSearch: { fileSearch: { fileSearchStoreNames: ["fileSearchStores/test"] } },
};
process.setMaxListeners(0); // Each instance of Genkit adds some.

function toolsFor(ai, options) {
  const declare = ({ name, description, parameters }) => ai.dynamicTool({ name, description, inputJsonSchema: parameters });
  const tools = (options.functions ?? []).map(declare);
  const offered = toolFor(options, z);
  if (offered) {
    const { name, description, schema, run } = offered;
    tools.push(ai.defineTool({ name, description, inputSchema: schema }, async (input) => run(input)));
  }
  return tools;
}

function outputFor(options) {
  if (options.typed_answer) return { schema: tripType(z) };
  if (options.response_schema) return { format: "json", jsonSchema: options.response_schema };
  if (options.json_output) return { format: "json" };
}

function configure(ai, call, options) {
  const thinking = {
    thinkingLevel: options.thinking_level?.toUpperCase(),
    thinkingBudget: options.thinking_budget,
    includeThoughts: options.include_thoughts,
  };
  const config = {
    maxOutputTokens: options.max_output_tokens,
    stopSequences: options.stop_sequences,
    temperature: options.temperature,
    topP: options.top_p,
    topK: options.top_k,
    safetySettings: options.safety_settings,
    responseModalities: options.response_modalities,
    imageConfig: options.aspect_ratio && { aspectRatio: options.aspect_ratio },
    thinkingConfig: Object.values(thinking).some((value) => value !== undefined) ? thinking : undefined,
    functionCallingConfig: options.call_only && { mode: "ANY", allowedFunctionNames: [options.call_only] },
  };
  return {
    model: googleAI.model(call.model),
    config: Object.assign(JSON.parse(JSON.stringify(config)), ...(options.hosted_tools ?? []).map((name) => HOSTED[name])),
    tools: toolsFor(ai, options),
    toolChoice: (options.must_call && "required") || (options.forbid_calls && "none") || undefined,
    returnToolRequests: Boolean(options.functions),
    output: outputFor(options),
    abortSignal: options.timeout && AbortSignal.timeout(options.timeout * 1000),
  };
}

function toPart({ text, inlineData, functionCall: call, functionResponse: result }) {
  if (inlineData) return { media: { contentType: inlineData.mimeType, url: `data:${inlineData.mimeType};base64,${inlineData.data}` } };
  if (call) return { toolRequest: { ref: call.id, name: call.name, input: call.args } };
  if (result) return { toolResponse: { ref: result.id, name: result.name, output: result.response.output } };
  return { text };
}

const toMessage = ({ role, parts }) => ({ role: parts[0]?.functionResponse ? "tool" : role, content: parts.map(toPart) });

function read(response, request, report) {
  const { inputTokens, outputTokens, thoughtsTokens, cachedContentTokens, totalTokens } = response.usage;
  const calls = response.toolRequests.map(({ toolRequest }) => toolRequest);
  const files = (response.message?.content ?? []).filter(({ media }) => media);
  Object.assign(report, {
    thoughts: response.reasoning,
    finish: FINISHES[response.finishReason] ?? "other",
    explanation: response.finishMessage,
    calls: calls.map(({ name, input }) => ({ name, args: input ?? {} })),
    call_ids: calls.map(({ ref }) => ref ?? null),
    parsed: request.output && response.output,
    media: files.map(({ media }) => ({ mimeType: media.contentType, data: media.url.split(",")[1] })),
    usage: {
      input: inputTokens,
      cached: cachedContentTokens,
      generated: (outputTokens ?? 0) + (thoughtsTokens ?? 0),
      reasoning: thoughtsTokens,
      total: totalTokens,
    },
  });
}

// Returns the whole history after one turn, or nothing if the caller left.
async function turn(ai, request, streamed, leaveAfter, report) {
  report.text = "";
  const pending = streamed ? ai.generateStream(request) : { stream: [], response: ai.generate(request) };
  for await (const chunk of pending.stream) {
    report.text += chunk.text;
    if (leaveAfter && report.text) return undefined;
  }
  const response = await pending.response;
  if (!streamed) report.text = response.text;
  read(response, request, report);
  return response.messages;
}

await serve("@genkit-ai/google-genai", FEATURES, async (call, report) => {
  const { op, options } = call;
  const ai = genkit({ plugins: [googleAI({ apiKey: call.credential, baseUrl: call.origin })], promptDir: null });
  const request = configure(ai, call, options);
  let messages = systemMessages(options).map((text) => ({ role: "system", content: [{ text }] }));
  messages.push(...(call.contents ?? []).map(toMessage));
  if (options.twice) await ai.generate({ ...request, messages });
  if (op !== "chat") return void (await turn(ai, { ...request, messages }, op === "stream", options.leave_after, report));
  await converse(call, async (text) => {
    const sent = { ...request, messages, prompt: text ?? undefined };
    messages = reloaded(await turn(ai, sent, options.streamed, undefined, report), options);
  });
});
