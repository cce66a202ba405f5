from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from shunter.config.root import Config
from shunter.config.settings import Scope, explain
from shunter.gateway.pages.controls import groups
from shunter.gateway.pages.markup import code, code_spans, markdown

TAGS = """p a em strong s code pre span ul ol li blockquote hr br h3 h4 h5 h6
    table thead tbody tr th td"""
PIECES = [
    *("<script>", "<img src=x onerror=x>", "![a](http://x/y)", "[a](", "<", ">", ")", '"', "# "),
    *("javascript:x", "data:text/html,x", "//x", "http://x", "```", "html", "\n", "\n\n", " "),
    *("|a|b|\n|:-|-:|\n", "&#27;", "\x1b", "[a]: ", "[a]", "*", "1. ", ' onclick="x'),
]


class Inert(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in TAGS.split()
        for name, value in attributes:
            assert name in ("class", "href", "rel", "target", "title", "tabindex", "start")
            assert name != "href" or value.startswith(("http://", "https://", "mailto:"))

    def handle_data(self, data):
        assert "\x1b" not in data


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_no_markdown_brings_a_script_an_image_or_a_style(text):
    Inert().feed(markdown(text))
    Inert().feed(code(text, "diff"))


def test_markdown_is_rendered_and_an_image_is_named():
    html = markdown("**Bold** <b> ![cat](https://x.example/c.png)\n\n```python\nreturn 1\n```")
    assert "<strong>Bold</strong> &lt;b&gt; [image: cat] (https://x.example/c.png)" in html
    assert '<span class="k">return</span>' in html


def test_a_text_too_long_to_render_is_shown_whole():
    assert markdown("<*a*" * 50_000).count("&lt;*a*") == 50_000


def test_every_setting_has_a_control():
    config = Config(coding={"agents": {"aider": {}}})
    shown = [control.key for group in groups([], ["aider"]) for control in group.controls]
    assert sorted(shown) == sorted(setting.key for setting in explain(config, {}, Scope()))


def test_in_a_tools_description_only_backticks_mean_something():
    assert code_spans("By `<cron>`, **now**") == "By <code>&lt;cron&gt;</code>, **now**"
