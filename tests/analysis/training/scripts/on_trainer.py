"""LoRA with checkpointing on the Hugging Face Trainer. Usage: on_trainer.py [correct|early]"""

import sys

import peft
import torch
import transformers

fault = sys.argv[1]
transformers.logging.set_verbosity_error()
torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2, use_cache=False
)
model = transformers.LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2) if fault == "early" else None
model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))  # early
arguments = transformers.TrainingArguments(
    "out",
    max_steps=4,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    gradient_checkpointing=True,
    learning_rate=1e-2,
    warmup_steps=1,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
    use_cpu=True,
)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (16, 6))]
transformers.Trainer(model, arguments, train_dataset=data, optimizers=(optimizer, None)).train()
