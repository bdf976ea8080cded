"""Hugging Face's side of tokenizers.lua. Prints the CPU seconds of each pass, as JSON.

usage: tokenizers_peer.py TOKENIZER_JSON PARAGRAPHS_JSON PASSES
"""
import json
import sys
import time

import tokenizers

tokenizers.set_max_threads(1)
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1])
tokenizer.padding = tokenizer.truncation = None
tokenizer = tokenizer.compile()
paragraphs = json.load(open(sys.argv[2]))

seconds = []
for _ in range(int(sys.argv[3])):
    start = time.process_time()
    for paragraph in paragraphs:
        tokenizer.encode(paragraph).ids
    seconds.append(time.process_time() - start)
print(json.dumps(seconds))
