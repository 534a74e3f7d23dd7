models: [openai/gpt-4o-mini]
# MCP server -> its tools that a model may call.
tools:
  notes: [read]
