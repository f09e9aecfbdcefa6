"""Language models beside llama.cpp: `python -m benchmarks.llm`."""
