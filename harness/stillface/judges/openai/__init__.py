"""Any server with OpenAI's Chat Completions API: vLLM, llama.cpp, Ollama or a hosted service."""
