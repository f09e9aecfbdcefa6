import pytest

import opsmith
from opsmith.llm.conversation import Conversation
from tests.llm.chatting import FakeDecoder, fake_model, in_folder, write_byte_tokenizer


def test_oldest_turns_are_forgotten_and_the_system_message_is_not(tmp_path):
    model = fake_model(in_folder(write_byte_tokenizer(tmp_path)), FakeDecoder(context=200))
    options = {"temperature": 0, "max_tokens": 5}
    conversation, kept, forgettings = Conversation(model, "Rules", False, options), [], []
    for turn in range(12):
        if turn == 3:
            with pytest.raises(opsmith.Error, match="context holds 200"):
                conversation.ask("x" * 300)
        stream, forgotten = conversation.ask(f"q{turn}")
        reply = "".join(stream)
        assert stream.progress.finish == "max_tokens"
        conversation.record(f"q{turn}", reply)
        kept = [*kept[2 * forgotten :], {"role": "user", "content": f"q{turn}"}]
        assert reply == model.chat([{"role": "system", "content": "Rules"}, *kept], **options)
        kept.append({"role": "assistant", "content": reply})
        forgettings.append(forgotten)
    # A turn is 28 tokens, after 36 for the system message, the question and the cue.
    assert forgettings == [0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 4, 0]
