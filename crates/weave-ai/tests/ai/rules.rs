//! What the providers document that they refuse with HTTP 400. The stand-in holds every request to it.

use serde_json::Value;

use crate::stand_in::Seen;

type Verdict = Result<(), String>;

const STRICT_KEYWORDS: &str = "type title description enum const anyOf properties required additionalProperties items format $ref $defs";
const STRICT_FORMATS: &str = "date-time time date duration email hostname ipv4 ipv6 uuid";

pub(crate) fn check(seen: &Seen) -> Verdict {
    let (line, body) = (&seen.line, &seen.json);
    match () {
        () if line.ends_with("/chat/completions") => chat(body),
        () if line.ends_with("/responses") => responses(body),
        () if line.ends_with("/messages") => anthropic(body),
        () if line.contains("enerateContent") => gemini(line, body),
        () if line.ends_with("/api/chat") => each_call_has_a_result(body),
        () => Ok(()),
    }
}

fn chat(body: &Value) -> Verdict {
    let model = body["model"].as_str().unwrap();
    require(
        body["tools"].is_null() || !["gpt-5.6", "gpt-6"].iter().any(|newer| model.starts_with(newer)),
        "Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses.",
    )?;
    let lacks_reasoning = |it: &Value| it["role"] == "assistant" && it["reasoning_content"].is_null();
    require(
        body["tools"].is_null()
            || !model.starts_with("deepseek")
            || !all(&body["messages"]).any(lacks_reasoning),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )?;
    for call in all(&body["messages"]).flat_map(|message| all(&message["tool_calls"])) {
        let arguments = call["function"]["arguments"].as_str().and_then(|it| it.parse::<Value>().ok());
        require(arguments.is_some_and(|it| it.is_object()), "arguments must be a JSON object in a string")?;
        require(call["type"] == "function", "a tool call needs a type")?;
        let results = all(&body["messages"]).filter(|it| it["tool_call_id"] == call["id"]);
        require(
            call["id"].as_str().is_some_and(|id| !id.is_empty()) && results.count() > 0,
            "unanswered call",
        )?;
    }
    each_call_has_a_result(body)?;
    all(&body["tools"]).try_for_each(|tool| tool_schema(&tool["function"]["parameters"]))?;
    openai_format(&body["response_format"]["json_schema"])
}

fn responses(body: &Value) -> Verdict {
    for item in all(&body["input"]) {
        let is_kept = body["store"] != false || item["encrypted_content"].is_string();
        require(item["type"] != "reasoning" || is_kept, "items are not persisted when `store` is false")?;
        let is_its_output =
            |it: &Value| it["type"] == "function_call_output" && it["call_id"] == item["call_id"];
        require(item["type"] != "function_call" || all(&body["input"]).any(is_its_output), "no tool output")?;
    }
    for tool in all(&body["tools"]) {
        tool_schema(&tool["parameters"])?;
        // Here a tool is strict unless it says otherwise.
        if tool["strict"] != false {
            strict_schema(&tool["parameters"])?;
        }
    }
    openai_format(&body["text"]["format"])
}

fn anthropic(body: &Value) -> Verdict {
    for block in all(&body["messages"]).flat_map(|message| all(&message["content"])) {
        require(block["text"] != "", "text content blocks must be non-empty")?;
        if block["type"] == "tool_use" {
            let is_plain = |id: &str| id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            require(
                block["id"].as_str().is_some_and(is_plain) && block["input"].is_object(),
                "bad tool_use",
            )?;
            require(body["tools"].is_array(), "tool_use blocks need tools")?;
        }
    }
    all(&body["tools"]).try_for_each(|tool| tool_schema(&tool["input_schema"]))?;
    match &body["output_config"]["format"]["schema"] {
        Value::Null => Ok(()),
        schema => strict_schema(schema).and_then(|()| no_loop(schema, schema, 0)),
    }
}

fn gemini(line: &str, body: &Value) -> Verdict {
    let with = |turn: &Value, key| all(&turn["parts"]).filter(|it| it[key].is_object()).cloned().collect();
    for pair in body["contents"].as_array().unwrap().windows(2) {
        let (calls, results): (Vec<_>, Vec<_>) =
            (with(&pair[0], "functionCall"), with(&pair[1], "functionResponse"));
        require(calls.len() == results.len(), "as many function responses as calls are needed")?;
        for (call, result) in calls.iter().zip(&results) {
            require(call["functionCall"]["id"] == result["functionResponse"]["id"], "the IDs differ")?;
        }
        let is_signed = calls.first().is_none_or(|call| call["thoughtSignature"].is_string());
        require(is_signed || !line.contains("gemini-3"), "Function call is missing a thought_signature")?;
    }
    let tools = all(&body["tools"][0]["functionDeclarations"]).map(|tool| &tool["parametersJsonSchema"]);
    tools.chain([&body["generationConfig"]["responseJsonSchema"]]).try_for_each(|it| no_loop(it, it, 0))
}

fn each_call_has_a_result(body: &Value) -> Verdict {
    let calls = all(&body["messages"]).flat_map(|message| all(&message["tool_calls"])).count();
    require(calls == all(&body["messages"]).filter(|it| it["role"] == "tool").count(), "a call has no result")
}

fn tool_schema(schema: &Value) -> Verdict {
    let is_plain = ["oneOf", "anyOf", "allOf", "enum", "not"].iter().all(|key| schema[key].is_null());
    require(schema["type"] == "object" && is_plain, "oneOf, allOf or anyOf at the top level")?;
    nodes(schema).into_iter().try_for_each(|node| {
        require(node["type"] != "array" || !node["items"].is_null(), "array schema missing items")?;
        let target = node["$ref"].as_str().map(|reference| schema.pointer(&reference[1..]));
        require(target != Some(None), "a reference leads nowhere")
    })
}

fn openai_format(format: &Value) -> Verdict {
    match &format["schema"] {
        Value::Null => Ok(()),
        schema if format["strict"] == true => tool_schema(schema).and_then(|()| strict_schema(schema)),
        schema => tool_schema(schema),
    }
}

fn strict_schema(schema: &Value) -> Verdict {
    let among = |words: &str, word: &str| words.split(' ').any(|it| it == word);
    for node in nodes(schema) {
        let members = node.as_object().ok_or("a schema must be an object")?;
        members
            .keys()
            .try_for_each(|key| require(among(STRICT_KEYWORDS, key), &format!("{key} is not permitted")))?;
        let kinds = ["type", "anyOf", "$ref"].iter().filter(|key| members.contains_key(**key));
        require(kinds.count() == 1, "one of type, anyOf and $ref is needed")?;
        require(node["format"].as_str().is_none_or(|it| among(STRICT_FORMATS, it)), "unknown format")?;
        if node["type"] == "object" || all(&node["type"]).any(|kind| kind == "object") {
            let names = node["properties"].as_object().into_iter().flat_map(|it| it.keys());
            require(names.count() == all(&node["required"]).count(), "every property must be required")?;
            require(node["additionalProperties"] == false, "additionalProperties must be false")?;
        }
    }
    Ok(())
}

fn no_loop(node: &Value, root: &Value, depth: usize) -> Verdict {
    require(depth < 40, "recursive schemas are not supported")?;
    let target = node["$ref"].as_str().and_then(|reference| root.pointer(&reference[1..]));
    children(node).into_iter().chain(target).try_for_each(|child| no_loop(child, root, depth + 1))
}

fn nodes(schema: &Value) -> Vec<&Value> {
    [schema].into_iter().chain(children(schema).into_iter().flat_map(nodes)).collect()
}

fn children(node: &Value) -> Vec<&Value> {
    let named = ["properties", "$defs"].into_iter().filter_map(|key| node[key].as_object());
    let listed = ["anyOf", "oneOf", "allOf", "prefixItems"].into_iter().flat_map(|key| all(&node[key]));
    named.flat_map(|it| it.values()).chain(listed).chain(node.get("items")).collect()
}

fn all(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

fn require(holds: bool, objection: &str) -> Verdict {
    if holds { Ok(()) } else { Err(objection.into()) }
}
