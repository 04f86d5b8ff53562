"""Answers a question with SmolLM2, in 8 bits. The whole loop over tokens is native code."""

from transformers import AutoTokenizer

import hostjit

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
question = [{"role": "user", "content": "What does a compiler do?"}]

lm = hostjit.from_transformers(name, precision="int8")
prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="np")
print(tokenizer.decode(lm.generate(**prompt, max_new_tokens=64)[0]))
