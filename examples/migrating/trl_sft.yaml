model_name_or_path: output/start
dtype: bfloat16
attn_implementation: sdpa
use_peft: false

dataset_name: data/conversations.jsonl
dataset_num_proc: 4
chat_template_path: template.jinja
assistant_only_loss: true
max_length: 256
packing: false

optim: adamw_torch
learning_rate: 5.0e-4
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs:
  min_lr_rate: 0.1
warmup_steps: 0.1
num_train_epochs: 2
per_device_train_batch_size: 2
gradient_accumulation_steps: 2
gradient_checkpointing: true
gradient_checkpointing_kwargs:
  use_reentrant: false

output_dir: output/trl
logging_steps: 1
eval_strategy: "no"
save_strategy: epoch
push_to_hub: false
report_to: none
