### model
model_name_or_path: output/trl
flash_attn: auto

### method
stage: dpo
do_train: true
finetuning_type: full
pref_beta: 0.2
pref_loss: sigmoid
pref_ftx: 0.1
deepspeed: zero2.json

### dataset
dataset: sums
template: default
cutoff_len: 256
max_samples: 10
val_size: 0.2
preprocessing_num_workers: 4

### output
output_dir: output/llama_factory
overwrite_output_dir: true
logging_steps: 1
plot_loss: true
report_to: none

### train
per_device_train_batch_size: 1
gradient_accumulation_steps: 1
learning_rate: 1.0e-4
num_train_epochs: 2.0
lr_scheduler_type: cosine
warmup_ratio: 0.25
bf16: true
resume_from_checkpoint: null

### eval
per_device_eval_batch_size: 1
eval_strategy: steps
eval_steps: 2
