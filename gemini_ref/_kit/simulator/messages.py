"""The fields and enum values that a request may have, on each back end.

A test compares these tables with Google's discovery documents, and lists every difference.

A field is written `name:type`. Before a field or an enum value, "D." means that only the Developer
API has it, and "V." that only Vertex does. A type is one of:

- `text`, `flag`, `whole`, `number`, `bytes` (base64) or `duration` (such as "1.5s");
- `object` or `any`, which are not looked into;
- the name of a message or an enum;
- `[type]` for a list, or `{type}` for a map from the caller's own keys.
"""

MESSAGES = {
    "GenerateContentRequest": """
        contents:[Content] systemInstruction:Content tools:[Tool] toolConfig:ToolConfig
        generationConfig:GenerationConfig safetySettings:[SafetySetting] cachedContent:text
        labels:{text} continuationToken:bytes model:text
        D.serviceTier:ServiceTier D.store:flag D.cacheControl:object
        V.modelArmorConfig:object V.outputConfig:object""",
    "CountTokensRequest": """
        contents:[Content] model:text D.generateContentRequest:GenerateContentRequest
        V.systemInstruction:Content V.tools:[Tool] V.generationConfig:GenerationConfig
        V.instances:[any]""",
    "CachedContent": """
        model:text contents:[Content] systemInstruction:Content tools:[Tool] toolConfig:ToolConfig
        ttl:duration expireTime:text displayName:text name:text createTime:text updateTime:text
        usageMetadata:object V.encryptionSpec:object""",
    # Contents.
    "Content": "role:text parts:[Part]",
    "Part": """
        text:text thought:flag thoughtSignature:bytes inlineData:Blob fileData:FileData
        functionCall:FunctionCall functionResponse:FunctionResponse executableCode:Code
        codeExecutionResult:CodeResult toolCall:ToolCall toolResponse:ToolResponse
        videoMetadata:VideoMetadata mediaResolution:PartResolution mediaProcessing:any
        audioTranscription:object speechMetadata:object audioMetadata:object
        documentMetadata:object spreadsheetMetadata:object imageMetadata:object
        D.partMetadata:object""",
    "Blob": "mimeType:text data:bytes displayName:text",
    "FileData": "mimeType:text fileUri:text displayName:text",
    "VideoMetadata": "startOffset:duration endOffset:duration fps:number contentLayers:[any]",
    "PartResolution": "level:PartResolutionLevel numTokens:whole",
    "FunctionCall": "id:text name:text args:object V.partialArgs:[object] V.willContinue:flag",
    "FunctionResponse": """
        id:text name:text response:object parts:[FunctionResponsePart] scheduling:Scheduling
        D.willContinue:flag""",
    "FunctionResponsePart": """
        inlineData:Blob fileData:FileData mediaProcessing:any mediaResolution:object
        videoMetadata:object audioMetadata:object documentMetadata:object
        spreadsheetMetadata:object""",
    "Code": "id:text language:Language code:text",
    "CodeResult": "id:text outcome:Outcome output:text",
    "ToolCall": "id:text toolType:ToolType args:object D.toolName:text",
    "ToolResponse": "id:text toolType:ToolType response:object",
    # Tools.
    "Tool": """
        functionDeclarations:[FunctionDeclaration] googleSearch:GoogleSearch urlContext:Empty
        codeExecution:Empty googleMaps:GoogleMaps computerUse:ComputerUse
        googleSearchRetrieval:object D.fileSearch:FileSearch D.mcpServers:[McpServer]
        V.retrieval:object V.enterpriseWebSearch:object V.parallelAiSearch:object
        V.exaAiSearch:object""",
    "FunctionDeclaration": """
        name:text description:text parameters:Schema parametersJsonSchema:any response:Schema
        responseJsonSchema:any behavior:Behavior""",
    "Schema": """
        type:Type format:text title:text description:text nullable:flag enum:[text] items:Schema
        anyOf:[Schema] properties:{Schema} required:[text] propertyOrdering:[text] minItems:whole
        maxItems:whole minLength:whole maxLength:whole minProperties:whole maxProperties:whole
        minimum:number maximum:number pattern:text default:any example:any
        V.additionalProperties:any V.defs:{Schema} V.ref:text""",
    "Empty": "",
    "GoogleSearch": """
        searchTypes:SearchTypes D.timeRangeFilter:Interval V.excludeDomains:[text]
        V.blockingConfidence:any""",
    "SearchTypes": "webSearch:Empty imageSearch:Empty",
    "Interval": "startTime:text endTime:text",
    "GoogleMaps": "enableWidget:flag V.groundingTypes:object V.authConfig:object",
    "ComputerUse": """
        environment:Environment excludedPredefinedFunctions:[text] disabledSafetyPolicies:[any]
        enablePromptInjectionDetection:flag""",
    "FileSearch": "fileSearchStoreNames:[text] topK:whole metadataFilter:text",
    "McpServer": "name:text streamableHttpTransport:McpTransport",
    "McpTransport": """
        url:text headers:{text} timeout:duration sseReadTimeout:duration terminateOnClose:flag""",
    "ToolConfig": """
        functionCallingConfig:FunctionCallingConfig retrievalConfig:RetrievalConfig
        includeServerSideToolInvocations:flag""",
    "FunctionCallingConfig": """
        mode:CallingMode allowedFunctionNames:[text] V.streamFunctionCallArguments:flag""",
    "RetrievalConfig": "latLng:LatLng languageCode:text",
    "LatLng": "latitude:number longitude:number",
    # Settings.
    "GenerationConfig": """
        maxOutputTokens:whole temperature:number topP:number D.topK:whole V.topK:number seed:whole
        stopSequences:[text] candidateCount:whole presencePenalty:number frequencyPenalty:number
        thinkingConfig:ThinkingConfig responseMimeType:text responseSchema:Schema
        responseJsonSchema:any D.responseFormat:ResponseFormat V.responseFormat:[ResponseFormat]
        responseModalities:[Modality] responseLogprobs:flag logprobs:whole
        mediaResolution:Resolution imageConfig:ImageConfig speechConfig:SpeechConfig
        translationConfig:object audioTranscriptionConfig:object enableAffectiveDialog:flag
        D.enableEnhancedCivicAnswers:flag V.audioTimestamp:flag V.routingConfig:object
        V.modelConfig:object""",
    "ThinkingConfig": "thinkingLevel:ThinkingLevel thinkingBudget:whole includeThoughts:flag",
    "ResponseFormat": "text:TextFormat audio:object image:object video:object",
    "TextFormat": "mimeType:TextType schema:any",
    "ImageConfig": """
        aspectRatio:text imageSize:text background:any task:any V.imageOutputOptions:object
        V.personGeneration:any V.prominentPeople:any""",
    "SpeechConfig": """
        voiceConfig:object multiSpeakerVoiceConfig:object languageCode:text
        textNormalization:any""",
    "SafetySetting": "category:HarmCategory threshold:HarmThreshold V.method:HarmMethod",
}

# Each enum is a prefix that its values share, and the rest of each value. The values stand in the
# order of their numbers in Google's protobuf definitions, as far as those are published.
ENUMS = {
    "Behavior": ("", "UNSPECIFIED BLOCKING NON_BLOCKING"),
    "CallingMode": ("", "MODE_UNSPECIFIED AUTO ANY NONE VALIDATED"),
    "Environment": ("ENVIRONMENT_", "UNSPECIFIED BROWSER MOBILE DESKTOP"),
    "HarmCategory": (
        "HARM_CATEGORY_",
        """UNSPECIFIED D.DEROGATORY D.TOXICITY D.VIOLENCE D.SEXUAL D.MEDICAL D.DANGEROUS
        D.HARASSMENT HATE_SPEECH V.DANGEROUS_CONTENT V.HARASSMENT SEXUALLY_EXPLICIT
        D.DANGEROUS_CONTENT CIVIC_INTEGRITY JAILBREAK V.IMAGE_HATE V.IMAGE_DANGEROUS_CONTENT
        V.IMAGE_HARASSMENT V.IMAGE_SEXUALLY_EXPLICIT""",
    ),
    "HarmMethod": ("", "HARM_BLOCK_METHOD_UNSPECIFIED SEVERITY PROBABILITY"),
    "HarmThreshold": (
        "",
        """HARM_BLOCK_THRESHOLD_UNSPECIFIED BLOCK_LOW_AND_ABOVE BLOCK_MEDIUM_AND_ABOVE
        BLOCK_ONLY_HIGH BLOCK_NONE OFF""",
    ),
    "Language": ("", "LANGUAGE_UNSPECIFIED PYTHON"),
    "Modality": ("", "MODALITY_UNSPECIFIED TEXT IMAGE AUDIO VIDEO"),
    "Outcome": ("OUTCOME_", "UNSPECIFIED OK FAILED DEADLINE_EXCEEDED"),
    "PartResolutionLevel": ("MEDIA_RESOLUTION_", "UNSPECIFIED LOW MEDIUM HIGH ULTRA_HIGH"),
    "Resolution": ("MEDIA_RESOLUTION_", "UNSPECIFIED LOW MEDIUM HIGH"),
    "Scheduling": ("", "SCHEDULING_UNSPECIFIED SILENT WHEN_IDLE INTERRUPT"),
    "ServiceTier": ("", "unspecified standard flex priority"),
    "TextType": ("", "MIME_TYPE_UNSPECIFIED APPLICATION_JSON TEXT_PLAIN"),
    "ThinkingLevel": ("", "THINKING_LEVEL_UNSPECIFIED LOW MEDIUM HIGH MINIMAL XHIGH"),
    "ToolType": (
        "",
        """TOOL_TYPE_UNSPECIFIED GOOGLE_SEARCH_WEB GOOGLE_SEARCH_IMAGE URL_CONTEXT GOOGLE_MAPS
        MEDIA_PROCESSING D.FILE_SEARCH""",
    ),
    "Type": ("", "TYPE_UNSPECIFIED STRING NUMBER INTEGER BOOLEAN ARRAY OBJECT NULL"),
}
