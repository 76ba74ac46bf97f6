"""Figures as SVG and PDF files."""

import sys
import xml.etree.ElementTree as ET

import pytest

import tunerlab as tl
from tunerlab_widgets import figures


@pytest.fixture(scope="module")
def figure():
    return figures.account(tl.datasets.bundled().select("C6"), 5)


def test_a_figure_is_written_as_svg_with_its_caption_and_as_pdf(figure, tmp_path):
    pytest.importorskip("kaleido")
    figure.write_image(tmp_path / "why.svg")
    figure.write_image(str(tmp_path / "why.PDF"))
    text = " ".join(ET.parse(tmp_path / "why.svg").getroot().itertext())
    assert "Register spills" in text
    assert "estimate expects" in text
    assert (tmp_path / "why.PDF").read_bytes().startswith(b"%PDF")


def test_nothing_is_fetched(figure, monkeypatch):
    kaleido = pytest.importorskip("kaleido")

    def page_of(_figure, opts, kopts):
        return kaleido.PageGenerator(**kopts).generate_index()

    monkeypatch.setattr(kaleido, "calc_fig_sync", page_of)
    assert 'src="http' not in figure.to_image("svg")


def test_a_failed_export_says_what_to_do(figure, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"end its name in \.svg or \.pdf"):
        figure.write_image(tmp_path / "why")
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(ImportError, match=r"pip install kaleido"):
        figure.write_image(tmp_path / "why.svg")
    assert not list(tmp_path.iterdir())
