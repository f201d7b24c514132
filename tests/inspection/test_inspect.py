"""`cyclecot inspect`."""

from html.parser import HTMLParser

import pytest
import torch

from cyclecot.trainer.cli import main
from cyclecot.trainer.data import Example
from cyclecot.trainer.generation.loading import Reasoner
from cyclecot.trainer.inspection import measures

QUESTION = 'Is </div><script>alert("é")</script> {{ 1 + 1 }} & <img src=x> big?'


class Page(HTMLParser):
    """Its tags, and the text of each div."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.inside = set(), [], False
        self.feed(path.read_bytes().decode())

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}
        if tag == "div" and (inside := "text" in dict(attributes)["class"]):
            self.inside, self.texts = inside, [*self.texts, ""]

    def handle_endtag(self, tag):
        self.inside &= tag != "div"

    def handle_data(self, data):
        if self.inside:
            self.texts[-1] += data


def test_the_page_holds_both_answers_as_text_and_needs_no_other_file(checkpoint, tmp_path, capsys):
    flags = [str(checkpoint), QUESTION, "--max_new_tokens", "12", "--dtype", "float32"]
    assert main(["inspect", *flags, "--output", str(tmp_path / "page.html")]) == 0
    page, answers = Page(tmp_path / "page.html"), []
    for more in ([], ["--num_thoughts", "0"]):
        capsys.readouterr()
        assert main(["ask", *flags, *more]) == 0
        answers.append(capsys.readouterr().out.removesuffix("\n"))
    assert page.texts == [QUESTION, *answers, answers[0]]
    assert not page.tags & {"script", "img", "link", "src", "href"}


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@torch.no_grad()
def test_the_measures_are_those_of_the_model(make_model, family):
    model = make_model(family, attn_implementation="eager")
    reasoner, others = Reasoner(make_model(family)), [Example(text, "1") for text in ("What is 3 + 4?", "yes or no")]
    ids = model.prompts.encode("Why?")
    own, *rest = (
        model.think(torch.tensor([model.prompts.encode(text)]))[0] for text in ("Why?", "What is 3 + 4?", "yes or no")
    )
    table, states = (
        model.get_input_embeddings()(torch.arange(len(model.tokenizer))),
        model.forward_projector.whiten(model.assistant_states(["Why?"], 4)[0]),
    )
    thoughts, lengths = measures.thoughts_about(reasoner, "Why?", others)
    assert lengths[1] == pytest.approx(float(table.norm(dim=-1).median()), rel=0.01)
    for thought, vector, mean, state in zip(thoughts, own, sum(rest) / 2, states, strict=True):
        assert thought.nearest[0][0] == model.tokenizer.decode(
            [int(torch.cosine_similarity(table, vector[None]).argmax())]
        )
        assert thought.from_mean == pytest.approx(float((vector - mean).norm() / vector.norm()), rel=1e-3)
        assert thought.round_trip[0] == pytest.approx(
            float(
                torch.cosine_similarity(model.reverse_projector(vector / vector.square().mean().sqrt()), state, dim=0)
            ),
            abs=1e-4,
        )

    shares, _ = measures.attention_to_slots(reasoner, "Why?", [40, 41])
    for share, read in zip(shares, (ids, [*ids, 40]), strict=True):
        layers = torch.cat(model(torch.tensor([read]), output_attentions=True).attentions)
        torch.testing.assert_close(
            share, layers[:, :, -1, torch.tensor(read) == model.config.slot_token_id].mean((0, 1))
        )


@pytest.mark.parametrize("method", ["static_prompt", "coconut"])
def test_a_model_without_projectors_gets_a_page_too(make_model, tmp_path, method):
    make_model("llama", None, method=method).save_pretrained(tmp_path)
    for _ in range(2):  # its own page may be replaced
        assert (
            main(["inspect", str(tmp_path), "Why?", "--max_new_tokens", "3", "--output", str(tmp_path / "p.html")]) == 0
        )
    assert "no round trip" in (tmp_path / "p.html").read_text("utf-8")


def test_no_other_file_is_replaced_and_an_ordinary_model_is_refused(checkpoint, backbones, tmp_path, capsys):
    (tmp_path / "mine.html").write_text("mine")
    for model, name, message in [
        (checkpoint, "mine.html", "no earlier page"),
        (backbones["llama"], "new.html", "no thoughts"),
    ]:
        assert main(["inspect", str(model), "Why?", "--output", str(tmp_path / name)]) == 2
        assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
