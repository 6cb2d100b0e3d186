# The adapter for ellmer. Its Vertex provider takes neither a token nor a base URL, and its chat runs
# every tool that it is given, so `vertex` and `functions` are left out.
library(ellmer)

FEATURES <- scan(what = "", quiet = TRUE, text = "developer generate stream chat history media
  tool_history url_context system max_output_tokens stop_sequences temperature top_p top_k seed
  thinking_budget headers response_schema typed_answer hosted_tools tool_result tool_media
  tool_error typed_tool streamed keep_going unary timeout max_retries leave_after
  presence_penalty frequency_penalty part_order report.usage report.usage.cached
  report.raw_finish report.error.code report.parsed report.media")
FINISHES <- list(STOP = "stop", MAX_TOKENS = "length", SAFETY = "refusal", CONTINUATION = "pause")
HOSTED <- list(googleSearch = google_tool_web_search, urlContext = google_tool_web_fetch)
STOP <- type_object(city = type_string(), nights = type_integer())
TRIP <- type_object(title = type_string(), stops = type_array(STOP), note = type_string(required = FALSE))

to_json <- function(value) jsonlite::toJSON(value, auto_unbox = TRUE, null = "null", digits = NA)

unsupported <- function(reason) stop(errorCondition(reason, class = "unsupported"))

to_file <- function(file) {
  if (file$mimeType == "application/pdf") return(ContentPDF(file$mimeType, file$data, "file.pdf"))
  if (!startsWith(file$mimeType, "image/")) unsupported("it sends only images and PDFs inline")
  ContentImageInline(file$mimeType, file$data)
}

typed_tool <- function(name) {
  make <- function(run, about, ...) tool(run, about, arguments = list(...), name = name)
  switch(name,
    now = make(\() "noon", "Return the time."),
    paint = make(\(color) paste("painted", color), "Paint the door.", color = type_enum(c("red", "green"))),
    total = make(\(numbers) paste("total", sum(numbers)), "Add up numbers.", numbers = type_array(type_integer())),
    scale = make(\(factor) "scaled", "Scale the drawing.", factor = type_number()),
    greet = make(\(name = NULL) paste("hello", name %||% "you"), "Greet someone.", name = type_string(required = FALSE)),
    ship = make(\(stops) paste("shipped to", stops$city[[1]]), "Ship a parcel along a route.", stops = type_array(STOP)),
    double = make(\(number) paste("doubled", number * 2), "Double a number.", number = type_integer()),
    unsupported(paste("it has no type for the parameter of", name))
  )
}

tools_for <- function(options) {
  hosted <- lapply(options$hosted_tools, \(name) (HOSTED[[name]] %||% unsupported(paste("it has no", name)))())
  if (!is.null(options$typed_tool)) return(c(hosted, typed_tool(options$typed_tool)))
  if (!any(c("tool_result", "tool_media", "tool_error") %in% names(options))) return(hosted)
  get_weather <- function(city) {
    if (!is.null(options$tool_error)) stop(options$tool_error)
    if (is.null(options$tool_media)) options$tool_result else to_file(options$tool_media)
  }
  c(hosted, tool(get_weather, "Return the weather in a city.", arguments = list(city = type_string()), name = "get_weather"))
}

connect <- function(call, options) {
  base::options(ellmer_timeout_s = options$timeout, ellmer_max_tries = (options$max_retries %||% 2) + 1)
  chat <- chat_google_gemini(
    system_prompt = options$system,
    base_url = paste0(call$origin, "/v1beta/"),
    credentials = \() call$credential,
    model = call$model,
    params = params(
      temperature = options$temperature,
      top_p = options$top_p,
      top_k = options$top_k,
      seed = options$seed,
      presence_penalty = options$presence_penalty,
      frequency_penalty = options$frequency_penalty,
      max_tokens = options$max_output_tokens,
      stop_sequences = unlist(options$stop_sequences),
      reasoning_tokens = options$thinking_budget
    ),
    api_headers = unlist(options$headers) %||% character(),
    echo = "none"
  )
  chat$set_tools(tools_for(options))
  chat
}

# ellmer's Gemini provider uses a function's name as the id of its call, so a history does too.
to_content <- function(part) {
  if (!is.null(part$inlineData)) return(to_file(part$inlineData))
  if (!is.null(call <- part$functionCall)) return(ContentToolRequest(call$name, call$name, call$args))
  if (is.null(result <- part$functionResponse)) return(ContentText(part$text))
  ContentToolResult(result$response$output, request = ContentToolRequest(result$name, result$name))
}

to_turn <- function(content) {
  (if (content$role == "model") AssistantTurn else UserTurn)(lapply(content$parts, to_content))
}

read <- function(turn, report) {
  tokens <- unname(turn@tokens) # Uncached input, output and cached input.
  report$usage <- list(input = tokens[1] + tokens[3], generated = tokens[2], cached = tokens[3])
  images <- Filter(\(content) S7::S7_inherits(content, ContentImageInline), turn@contents)
  report$media <- lapply(images, \(image) list(mimeType = image@type, data = image@data))
  # This release has no finish reason of its own. Its users find Google's in `turn@json`.
  reason <- turn@json$candidates[[1]]$finishReason
  report$raw_finish <- reason
  if (!is.null(reason)) report$finish <- FINISHES[[reason]] %||% "other"
  if (!is.null(turn@json$promptFeedback$blockReason)) report$finish <- "refusal"
}

# Sends one message, which is a list of contents.
send <- function(chat, message, streamed, options, report) {
  report$text <- ""
  type <- if (isTRUE(options$typed_answer)) TRIP
  if (!is.null(options$response_schema)) type <- type_from_schema(to_json(options$response_schema))
  if (!is.null(type)) {
    if (streamed) unsupported("it streams no answer with a schema")
    report$parsed <- chat$chat_structured(!!!message, type = type, convert = FALSE)
    report$text <- chat$last_turn()@contents[[1]]@string
  } else if (streamed) {
    pieces <- character()
    coro::loop(for (piece in chat$stream(!!!message)) {
      pieces <- c(pieces, piece)
      report$text <- paste(pieces, collapse = "")
      if (identical(length(pieces), options$leave_after)) break
    })
    if (!is.null(options$leave_after)) return()
    # By design a stream ends with a newline of ellmer's own, for the console. That is no fault.
    report$text <- sub("\n$", "", report$text)
  } else {
    report$text <- as.character(chat$chat(!!!message))
  }
  read(chat$last_turn(), report)
}

handle <- function(call, report) {
  options <- call$options
  chat <- connect(call, options)
  messages <- lapply(call$messages, list)
  if (call$op != "chat") {
    turns <- lapply(call$contents, to_turn)
    chat$set_turns(head(turns, -1))
    messages <- list(turns[[length(turns)]]@contents)
  }
  streamed <- call$op == "stream" || isTRUE(options$streamed)
  for (index in seq_along(messages)) {
    guard <- if (isTRUE(options$keep_going) && index < length(messages)) try else identity
    guard(send(chat, messages[[index]], streamed, options, report))
  }
}

answer <- function(call) {
  if (call$op == "hello") {
    return(list(protocol = 1, name = "ellmer", version = format(packageVersion("ellmer")), features = FEATURES))
  }
  report <- list2env(list(id = call$id, text = ""))
  tryCatch(handle(call, report),
    unsupported = \(reason) report$unsupported <- conditionMessage(reason),
    error = \(error) report$error <- list(message = conditionMessage(error), code = error$status)
  )
  as.list(report)
}

input <- file("stdin", "r")
while (length(line <- readLines(input, n = 1, encoding = "UTF-8"))) {
  sink(stderr()) # The client may print.
  report <- answer(jsonlite::parse_json(line))
  sink()
  writeLines(to_json(report), useBytes = TRUE)
  flush(stdout())
}
