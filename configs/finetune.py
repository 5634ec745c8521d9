"""LoRA fine-tuning on your own records: prompts and responses, instructions, or chats.

    python -m jaxnoise.train --config finetune --config.data.source=examples.jsonl

The run folder gets the merged model in `model/`, the adapter alone in `adapter/`, and the responses
that may not belong to their prompts in `label_issues.csv`. See docs/language.md.
"""

from jaxnoise.config import default


def get_config():
    config = default()
    config.task = "language"
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.epochs = 3
    config.batch_size = 8
    config.language.lora_rank = 8
    config.language.test_size = 200
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 5e-4
    config.optimizer.schedule = "linear"
    config.optimizer.clip = 1.0
    return config
