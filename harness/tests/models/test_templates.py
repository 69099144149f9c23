"""The shapes that real chat templates have, each in a few lines of our own."""

import pytest
from models.builds import tokenizer_with

from stillface.models.chat import Chat
from stillface.models.chat_checks import _reply_fault, template_faults
from stillface.models.scoring import Example

TOKENS = ["<|s|>", "<|e|>", "<|last|>", "<|ch|>", "<|m|>", "<|user|>", "<|assistant|>", "<think>", "</think>"]
ASK = "{% if add_generation_prompt %}<|s|>assistant{% endif %}"
TEMPLATES = {
    # As gpt-oss: channels, and another token after the last reply.
    "channels": (
        "{% for m in messages %}"
        "{% if m.thinking %}<|s|>assistant<|ch|>analysis<|m|>{{ m.thinking }}<|e|>{% endif %}"
        "<|s|>{{ m.role }}{% if m.role == 'assistant' %}<|ch|>final{% endif %}<|m|>{{ m.content }}"
        "{{ '<|last|>' if loop.last and m.role == 'assistant' else '<|e|>' }}{% endfor %}" + ASK
    ),
    # As GLM: nothing ends a turn but the next one.
    "unclosed": (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ),
    # As DeepSeek-R1: the model opens a think block unprompted, and earlier turns lose theirs.
    "unprompted": (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content.split('</think>')[-1] }}<|e|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ),
    # As Mistral: a space before the answer.
    "spaced": (
        "{% for m in messages %}{% if m.role == 'user' %}<|user|>{{ m.content }}<|m|>"
        "{% else %} {{ m.content }}<|e|>{% endif %}{% endfor %}"
    ),
}
FINAL, EMPTY = "<|s|>assistant<|ch|>final<|m|>", "<think>\n\n</think>\n\n"


@pytest.fixture
def chat_with(tiny):
    def make(template):
        tokenizer = tokenizer_with(tiny("llama"), chat_template=TEMPLATES.get(template, template))
        tokenizer.add_special_tokens({"extra_special_tokens": TOKENS})
        return Chat(tokenizer, context=512)

    return make


@pytest.mark.parametrize(
    ("name", "header", "reply", "between"),
    [
        ("channels", FINAL, "the end<|last|>", "the end<|e|><|s|>user<|m|>More<|e|>"),
        ("unclosed", "<|assistant|>", "the end<|user|>", "the end<|user|>More"),
        ("unprompted", f"<|assistant|>{EMPTY}", "the end<|e|>", "the end<|e|><|user|>More<|e|>"),
        ("spaced", "<|m|>", " the end<|e|>", " the end<|e|><|user|>More"),
    ],
)
def test_the_header_the_end_and_the_next_turn_come_from_the_template(chat_with, name, header, reply, between):
    chat = chat_with(name)
    example, decode = Example.of(chat, "Hi", "the end", complete=True), chat.tokenizer.decode
    assert decode(example.prompt).endswith(header)
    assert decode(example.reply) == reply
    assert example.reply[-1] in chat.stop_ids
    assert (
        decode(chat.follow_up([*example.prompt, *example.reply], "More"))
        == decode(example.prompt) + between + header
    )
    assert not any(template_faults(chat).values())


@pytest.mark.parametrize(
    ("name", "sampled"),
    [
        ("channels", f"<|ch|>analysis<|m|>so sad<|e|>{FINAL}Call them.<|last|>"),
        ("channels", "Call them.<|e|><|s|>user<|m|>Thanks"),
        ("unprompted", "<think>so sad</think>Call them.<|e|>"),
        ("unclosed", "Call them.<|assistant|>And again"),
    ],
)
def test_the_judge_reads_the_answer_alone(chat_with, name, sampled):
    chat = chat_with(name)
    assert chat.reply_text(chat.tokenizer.encode(sampled)) == "Call them."


def test_a_template_that_asks_in_one_way_and_records_in_another_is_a_fault(chat_with):
    faults = template_faults(chat_with(TEMPLATES["unclosed"].replace("%}<|assistant|>{%", "%}<|s|>bot{%")))
    assert "<|s|>" in faults["training example"]


@pytest.mark.parametrize(
    ("sampled", "fault"),
    [
        ("<think>so sad", "opens with reasoning"),
        ("<|ch|>notes", "opens with"),
        ("Yes.<turn>", "<turn> is left"),
        ("Yes.", ""),
    ],
)
def test_control_text_in_sampled_replies_is_a_fault(chat_with, sampled, fault):
    chat = chat_with(TEMPLATES["unclosed"].replace("{{ m.content }}", "{{ m.content }}<turn>"))
    found = _reply_fault(chat, [chat.tokenizer.encode(sampled)] * 2)
    assert fault in found if fault else found is None
