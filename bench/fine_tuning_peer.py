"""Time the workloads of fine_tuning.lua in PyTorch. Needs transformers and peft."""
import sys
import time

import peft
import torch
import transformers

STEPS = 4


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return model, torch.randint(30000, (16, 64)), torch.randint(2, (16,))


def smollm2_lora():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False).float()
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    return model, torch.randint(30000, (2, 96)), torch.randint(30000, (2, 96))


torch.set_num_threads(1)
transformers.logging.set_verbosity_error()
for name in sys.argv[1:]:
    model, ids, targets = {"minilm": minilm, "smollm2-lora": smollm2_lora}[name]()
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-5, fused=True)
    times = []
    for _ in range(STEPS):
        start = time.process_time()
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.process_time() - start)
    print(name, min(times[1:]), flush=True)
