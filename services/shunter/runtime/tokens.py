"""The size of a prompt, without the model's tokenizer."""

from shunter_schemas import Chat

_FOR_A_MESSAGE = 4
# Providers add instructions of their own to a request that has tools. Anthropic's are the longest.
_FOR_TOOLS = 800


def likely_tokens(chat: Chat) -> int:
    return _bytes(chat) // 4 + _FOR_A_MESSAGE * len(chat.messages)


def most_tokens(chat: Chat) -> int:
    """No tokenizer makes more than one token of a byte."""
    extra = _FOR_TOOLS if chat.tools or chat.reply_schema else 0
    return _bytes(chat) + 2 * _FOR_A_MESSAGE * (len(chat.messages) + 1) + extra


def _bytes(chat: Chat) -> int:
    calls = (call for message in chat.messages for call in message.tool_calls)
    parts = filter(None, (*calls, *chat.tools, chat.reply_schema))
    texts = (*(m.content for m in chat.messages), *(part.model_dump_json() for part in parts))
    return sum(len(text.encode()) for text in texts)
