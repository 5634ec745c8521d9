"""One decoder for the Llama and Qwen families, with its tokenizer, generation and export."""

from jaxnoise.models.language.chat import Chat, Message
from jaxnoise.models.language.decoder import Adapter, Decoder
from jaxnoise.models.language.generation import generate
from jaxnoise.models.language.pretrained import export, export_adapter, load

__all__ = ["Adapter", "Chat", "Decoder", "Message", "export", "export_adapter", "generate", "load"]
