"""Fine-tuning a language model on responses that may be wrong. `catalog.py` lists the tasks."""
