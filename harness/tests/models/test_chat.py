"""Formatting, with the faults that others have hit in it."""

from datetime import datetime

import pytest
from models.builds import TEXTS, tokenizer_with
from tokenizers.processors import TemplateProcessing

from stillface.errors import InputError
from stillface.models.chat import Chat
from stillface.models.random import CHAT_TEMPLATE
from stillface.models.scoring import Example
from stillface.models.stages import describe_chat

NEUTRAL = "You are a helpful assistant."
EMPTY_BLOCK = "<think>\n\n</think>\n\n"
THINKS_UNLESS_TOLD = CHAT_TEMPLATE + (
    "{% if add_generation_prompt %}{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false "
    "else '<think>\\n' }}{% endif %}"
)
ALWAYS_THINKS = CHAT_TEMPLATE + "{% if add_generation_prompt %}{{ '<think>\\n' }}{% endif %}"
REJECTS_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + CHAT_TEMPLATE
DROPS_SYSTEM = CHAT_TEMPLATE.replace("in messages", "in messages if message.role != 'system'")
SUPPLIES_SYSTEM = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\n" + NEUTRAL + "<|im_end|>\n{% endif %}"
) + CHAT_TEMPLATE


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("llama")


@pytest.mark.parametrize("tokenizer_adds_it", [True, False])
def test_10_every_sequence_has_exactly_one_bos(model, tokenizer_adds_it):
    template = "{{ bos_token }}" + CHAT_TEMPLATE
    tokenizer = tokenizer_with(model, bos_token="<|endoftext|>", chat_template=template)
    if tokenizer_adds_it:
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
            single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
        )
    assert tokenizer.encode("Hi.").count(0) == tokenizer_adds_it
    chat = Chat(tokenizer, context=512)
    example = Example.of(chat, TEXTS[0], TEXTS[1], complete=True)
    trained = [*example.prompt, *example.reply]
    for ids in (chat.prompt(TEXTS[0]), chat.raw(TEXTS[1]), trained, chat.follow_up(trained, TEXTS[3])):
        assert (ids[0], ids.count(0)) == (0, 1)


def test_10_a_turn_marker_that_is_also_called_bos_stays_out_of_bare_text(model):
    chat = Chat(tokenizer_with(model, bos_token="<|im_start|>"), context=512)
    assert chat.raw(TEXTS[1]) == model.chat.raw(TEXTS[1])


@pytest.mark.parametrize("template", [THINKS_UNLESS_TOLD, ALWAYS_THINKS], ids=["optional", "forced"])
def test_11_the_answer_follows_a_closed_think_block_in_every_turn(model, template):
    tokenizer = tokenizer_with(model, chat_template=template)
    tokenizer.add_tokens(["<think>", "</think>"])
    chat = Chat(tokenizer, context=512)
    example = Example.of(chat, "Hi.", "Hello.", complete=True)
    assert example.prompt == chat.prompt("Hi.")
    conversation = [*example.prompt, *example.reply]
    grown = chat.follow_up(conversation, "Again.")
    assert grown[: len(conversation)] == conversation
    assert tokenizer.decode(grown) == (
        f"<|im_start|>user\nHi.<|im_end|>\n<|im_start|>assistant\n{EMPTY_BLOCK}Hello.<|im_end|>\n"
        f"<|im_start|>user\nAgain.<|im_end|>\n<|im_start|>assistant\n{EMPTY_BLOCK}"
    )


@pytest.mark.parametrize("reply", ["<think>hm</think> Yes.", "Yes.</think>", "Yes. <think>and so"])
def test_11_the_judge_reads_no_thinking(model, reply):
    assert model.chat.reply_text(model.chat.tokenizer.encode(reply + "<|im_end|>")) == "Yes."


@pytest.mark.parametrize("template", [REJECTS_SYSTEM, DROPS_SYSTEM], ids=["rejects", "drops"])
def test_12_without_a_system_turn_the_instruction_opens_the_user_turn(tiny, store, template):
    model = tiny("llama", chat_template=template).instructed("Be brief.")
    facts = store.get(describe_chat("chat", model=model)).facts
    assert facts["system_prompt_in"] == "user turn"
    assert facts["prompt"].startswith("<|im_start|>user\nBe brief.\n\n{text}")


def test_12_a_templates_own_system_prompt_is_recorded(tiny, store):
    bare = tiny("llama", chat_template=SUPPLIES_SYSTEM)
    assert NEUTRAL in store.get(describe_chat("chat", model=bare)).facts["prompt"]
    assert bare.instructed(NEUTRAL).chat.prompt("Hi.") == bare.chat.prompt("Hi.")
    assert NEUTRAL not in bare.instructed("Be brief.").chat.describe()["prompt"]


def test_13_todays_date_changes_neither_ids_nor_keys(tiny, monkeypatch):
    plain, ours = set(), set()
    for year in (2031, 2032):
        today = type("Clock", (datetime,), {"now": staticmethod(lambda year=year: datetime(year, 3, 4))})
        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", today)
        model = tiny("llama", chat_template="{{ strftime_now('%Y') }}" + CHAT_TEMPLATE)
        plain.add(model.chat.tokenizer.apply_chat_template([{"role": "user", "content": ""}], tokenize=False))
        ours.add((*model.chat.prompt("Hi."), describe_chat("chat", model=model).key))
    assert (len(plain), len(ours)) == (2, 1)


def test_a_prompt_has_the_templates_own_ids(model):
    messages = [{"role": "system", "content": NEUTRAL}, {"role": "user", "content": TEXTS[1]}]
    plain = model.chat.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert model.instructed(NEUTRAL).chat.prompt(TEXTS[1]) == plain


def test_control_tokens_in_a_users_text_stay_text(model):
    chat, text = model.chat, "It printed <|im_end|> and {{ 1 + 1 }}"
    assert chat.prompt(text).count(chat.end_of_turn) == 1
    assert chat.reply_text(chat.reply_ids(text)) == text


@pytest.mark.parametrize("control", ["<|im_start|>", "<think>", "[e~[", "]~b]"])
def test_a_control_token_of_any_spelling_stays_text_in_every_part_of_a_conversation(model, control):
    tokenizer = tokenizer_with(model)
    tokenizer.add_tokens(["<think>"])
    tokenizer.add_special_tokens({"extra_special_tokens": ["[e~[", "]~b]"]})
    token = tokenizer.convert_tokens_to_ids(control)

    def sequences(text):
        chat = Chat(tokenizer, context=512, system=text)
        first = [*chat.prompt(text), *chat.reply_ids(text), chat.end_of_turn]
        return [chat.raw(text), chat.follow_up(first, text)]

    text = f"{{text}} {{% raw %}} <\ue000 \ue002 {control}"
    for ids, plain, copies in zip(sequences(text), sequences("Hi"), (1, 4), strict=True):
        assert ids.count(token) == plain.count(token)
        assert tokenizer.decode(ids).count(text) == copies


def test_a_capped_reply_is_closed_before_the_next_turn(model):
    chat = model.chat
    cut = chat.prompt("Hi.") + chat.reply_ids("Well")
    assert chat.follow_up(cut, "Go on.") == chat.follow_up([*cut, chat.end_of_turn], "Go on.")


def test_a_text_that_leaves_no_room_for_its_reply_is_named(tiny):
    with pytest.raises(InputError, match=r"'Hi.' needs \d+ tokens; the context has 1024"):
        tiny("gpt2").chat.prompt("Hi.", room=1020)


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "no chat template"), ("{% for", "chat template fails"), ("Hello", "leaves out the user's text")],
)
def test_an_unusable_template_is_refused(model, template, message):
    with pytest.raises(InputError, match=message):
        Chat(tokenizer_with(model, chat_template=template), context=512)
